"""Reads a reply as it goes by, and decides what of it the client gets, and when."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from sseclient import SSEClient

from . import _event_stream
from ._formats.base import Format, Json, Reading, tables
from ._http import Head, Part

_END_OF_EVENT = re.compile(rb"(?:\r\n|\n|\r(?!\n|\Z)){2}")
_NULL_USAGE = re.compile(rb',\s*"usage":\s*null|"usage":\s*null,\s*')


class Reply:
    """A reply that is not a stream. All of it is held back until it has been charged."""

    def __init__(self, head: Head, format: Format) -> None:
        self.head = head
        self.reading = Reading({name.lower(): text for name, text in head.headers})
        self.body = bytearray()
        """All that the client is to get."""
        self.has_last_event = self.has_output = self.has_passed_any = False
        self._format = format

    @property
    def is_complete(self) -> bool:
        """For one whose connection has ended cleanly."""
        return True

    def begin(self) -> list[Part]:
        """What the client can have at once."""
        return []

    def feed(self, chunk: bytes) -> list[Part]:
        """What the client can have now: the blank lines with which a server keeps it waiting."""
        if self.head.status == 200 and not self.body and chunk.isspace():
            return [self.head.decoded(), chunk]
        self.body += chunk
        return []

    def end(self) -> list[Part]:
        """The rest. The client must not get it before the call is charged, for it may then exit."""
        for document in _documents(bytes(self.body)):
            self._format.read(self.reading, document)
        return [self.head.decoded(len(self.body)), bytes(self.body)]


class _Framing(NamedTuple):
    end_of_frame: Callable[[bytearray, int], int | None]
    """Takes what is unread, and how much of that was there before."""
    data_of: Callable[[bytes], str]


def _end_of_event(unread: bytearray, searched: int) -> int | None:
    found = _END_OF_EVENT.search(unread, max(0, searched - 3))
    return found.end() if found else None


_FRAMINGS = {
    "text/event-stream": _Framing(
        _end_of_event, lambda frame: "".join(it.data for it in SSEClient(iter([frame])).events())
    ),
    "application/vnd.amazon.eventstream": _Framing(
        lambda unread, _: _event_stream.end_of_message(unread), _event_stream.data_of
    ),
    "application/x-ndjson": _Framing(
        lambda unread, searched: unread.find(b"\n", searched) + 1 or None,
        lambda frame: frame.decode(errors="replace"),
    ),
}


class Stream(Reply):
    """Each event is passed on as it came, unless it is the last, or says that our cap cut it.

    One that is `held_back` passes nothing on, so that it can be sent again.
    """

    def __init__(
        self, head: Head, format: Format, *, hide_usage: bool, our_cap: bool, held_back: bool
    ) -> None:
        super().__init__(head, format)
        self._framing = _FRAMINGS[_media_type(head)]
        self._hide_usage, self._our_cap, self._held_back = hide_usage, our_cap, held_back
        self._unread = bytearray()
        self._passed = 0
        self._marks_usage = False
        self._last_choices: list[Json] = []

    @property
    def is_complete(self) -> bool:
        return self.reading.finished

    def begin(self) -> list[Part]:
        return [self.head.decoded()]

    def feed(self, chunk: bytes) -> list[Part]:
        ready, searched = self._passed, len(self._unread)
        self._unread += chunk
        while end := self._framing.end_of_frame(self._unread, searched):
            self.has_last_event = self._read(bytes(self._unread[:end]))
            del self._unread[:end]
            searched, is_cut = 0, self._our_cap and self.reading.hit_cap
            if not (self._held_back or self.has_last_event or is_cut):
                ready = len(self.body)
        passing, self._passed = bytes(self.body[self._passed : ready]), ready
        self.has_passed_any |= bool(passing)
        return [passing] if passing else []

    def end(self) -> list[Part]:
        if self._unread:
            self._read(bytes(self._unread))
        return [rest] if (rest := bytes(self.body[self._passed :])) else []

    def _read(self, frame: bytes) -> bool:
        data = self._framing.data_of(frame)
        for document in _documents(data):
            self._format.read(self.reading, document)
            self.has_output |= not self.reading.failed
            if self._hide_usage:
                frame = self._without_our_usage(frame, document)
        self.body += frame
        return self._format.ends_stream(data, self.reading)

    def _without_our_usage(self, frame: bytes, chunk: Json) -> bytes:
        """A client that did not ask for usage may well index the choices that its chunk lacks."""
        self._last_choices = tables(chunk.get("choices")) or self._last_choices
        if "usage" not in chunk or (chunk["usage"] and chunk.get("choices")):
            return frame
        if not chunk["usage"]:
            self._marks_usage = True
            return _NULL_USAGE.sub(b"", frame, count=1)
        if self._marks_usage:  # Only a server that was asked marks its other chunks in this way.
            return b""
        # This one may send it unasked, for a client that reads it.
        choices: list[Json] = [
            {"index": each.get("index", 0), "delta": {}, "finish_reason": None}
            for each in self._last_choices
        ]
        return f"data: {json.dumps({**chunk, 'choices': choices})}\n\n".encode()


def is_stream(head: Head) -> bool:
    return head.status == 200 and _media_type(head) in _FRAMINGS


def error_reply(format: Format, status: int, message: str) -> tuple[Head, bytes]:
    body = json.dumps(format.error(status, f"gepa-stoppers: {message}")).encode()
    headers = [("Content-Type", "application/json"), ("x-should-retry", "false")]
    return Head(status, headers).decoded(len(body)), body


def _media_type(head: Head) -> str:
    return head.content_type.partition(";")[0].strip().lower()


def _documents(text: str | bytes) -> list[Json]:
    """Without `alt=sse`, Gemini sends a stream's events as one array."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return tables(value if isinstance(value, list) else [value])
