"""JSON for requests, which may be megabytes long and are sent again with each turn.

msgspec is several times as fast as `json`, but refuses NaN, and the half of an emoji that
JavaScript leaves when it cuts a text. Providers' clients do send those.
"""

from __future__ import annotations

import json
from typing import Any

import msgspec

_sorted = msgspec.json.Encoder(order="sorted").encode


def canonical(value: object) -> bytes:
    """Compact, and the same whatever the order of the keys."""
    try:
        return _sorted(value)
    except (ValueError, TypeError):
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        return text.encode(errors="surrogatepass")


def parsed(text: str | bytes) -> Any:
    """Raises ValueError or RecursionError."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError):
        return json.loads(text)
