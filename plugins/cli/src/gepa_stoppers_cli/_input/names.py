"""Help for a misspelled name."""

from __future__ import annotations

import difflib
from collections.abc import Collection


def suggest(wrong: object, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(wrong).lower(), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Available: {', '.join(known) or 'none'}."
