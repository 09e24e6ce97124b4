"""Replies of any length from a function, for rows in which a server's own work would be noise."""

import json
import time
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import httpx2

from tests.meter.wire.turn import Turn

BASE_URL = "http://127.0.0.1/v1"
_EVENTS = 8
"""A stream has this many pieces of text, however many tokens it stands for."""


def turn_for(wire: ModuleType, body: dict[str, Any], read: int, wanted: int, **usage: int) -> Turn:
    """The model writes `wanted` tokens, unless the request's cap cuts it short."""
    written = min(wanted, wire.cap(body)[1] or wanted)
    words = ["word "] * _EVENTS
    return Turn(body["model"], words, [], 1, written < wanted, read, written, True, usage, {})


def response(
    wire: ModuleType, body: dict[str, Any], turn: Turn, seconds: float = 0
) -> httpx2.Response:
    request = SimpleNamespace(body=body)
    if not body.get("stream"):
        time.sleep(seconds)
        return httpx2.Response(200, json=wire.whole(turn, request))

    def paced(events: list[str]) -> Iterator[bytes]:
        for event in events:
            time.sleep(seconds / len(events))
            yield event.encode()

    events = paced(list(wire.chunks(turn, request)))
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=events)


def documents_in(reply: str) -> Iterator[dict[str, Any]]:
    """Of a whole reply, of an array of events, or of server-sent events."""
    is_json = reply.lstrip().startswith(("{", "["))
    data = (line.removeprefix("data:") for line in reply.splitlines() if line.startswith("data:"))
    for text in [reply] if is_json else data:
        try:
            value = json.loads(text)
        except ValueError:
            continue
        yield from (
            it for it in (value if isinstance(value, list) else [value]) if isinstance(it, dict)
        )
