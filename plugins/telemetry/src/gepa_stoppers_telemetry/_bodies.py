"""Events, as the body that each kind of receiver accepts."""

from __future__ import annotations

import html
import json
from collections.abc import Sequence
from typing import Literal

from ._facts import Facts

Format = Literal["json", "slack", "google_chat"]
EVENTS_IN_A_BODY: dict[Format, int] = {"json": 1, "slack": 10, "google_chat": 10}
"""The most that one request can hold. In a chat's message, each is a line."""
# Google Chat has no way to escape them, and would read <users/all> as a mention.
_LOOKALIKES = str.maketrans(
    "<>",
    "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
)


def body_of(events: Sequence[Facts], format: Format) -> bytes:
    text = "\n".join(event["text"] for event in events)
    if format == "slack":
        body = {"text": html.escape(text, quote=False)}
    elif format == "google_chat":  # It rejects any field that it does not know.
        body = {"text": text.translate(_LOOKALIKES)}
    else:
        [body] = events
    # A loop's own record may hold anything, such as an id that is a UUID.
    return json.dumps(body, default=str).encode()
