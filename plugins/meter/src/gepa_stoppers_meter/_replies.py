"""Reads a reply as it goes by, and decides what of it the client gets, and when."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from sseclient import SSEClient

from ._formats.base import Format, Json, Reading, tables
from ._http import Head, Part

_END_OF_EVENT = re.compile(rb"(?:\r\n|\n|\r(?!\n|\Z)){2}")
_NULL_USAGE = re.compile(rb',\s*"usage":\s*null|"usage":\s*null,\s*')


class Reply:
    """A reply that is not a stream of events. All of it is held back until it has been charged."""

    def __init__(self, head: Head, format: Format) -> None:
        self.head = head
        self.reading = Reading()
        self.body = bytearray()
        """All that the client is to get."""
        self.has_last_event = False
        self._format = format

    def begin(self) -> list[Part]:
        """What the client can have at once."""
        return []

    def feed(self, chunk: bytes) -> list[Part]:
        """What the client can have now."""
        self.body += chunk
        return []

    def end(self) -> list[Part]:
        """The rest. The client must not get it before the call is charged, for it may then exit."""
        for document in _documents(bytes(self.body)):
            self._format.read(self.reading, document)
        return [self.head.decoded(len(self.body)), bytes(self.body)]

    def error_instead(self, status: int, message: str) -> list[Part]:
        return [*error_reply(self._format, status, message)]


class Stream(Reply):
    """Each event is passed on as it came, unless it is the last, or says that our cap cut it."""

    def __init__(self, head: Head, format: Format, *, hide_usage: bool, our_cap: bool) -> None:
        super().__init__(head, format)
        self._hide_usage = hide_usage
        self._our_cap = our_cap
        self._unread = bytearray()
        self._passed = 0

    def begin(self) -> list[Part]:
        return [self.head.decoded()]

    def feed(self, chunk: bytes) -> list[Part]:
        ready = self._passed
        for frame in self._frames(chunk):
            self.has_last_event = self._read(frame)
            if not (self.has_last_event or (self._our_cap and self.reading.hit_cap)):
                ready = len(self.body)
        passing, self._passed = bytes(self.body[self._passed : ready]), ready
        return [passing] if passing else []

    def end(self) -> list[Part]:
        self._read(bytes(self._unread))
        return [rest] if (rest := bytes(self.body[self._passed :])) else []

    def error_instead(self, status: int, message: str) -> list[Part]:
        return [self._format.error_event(status, message)]

    def _frames(self, chunk: bytes) -> Iterator[bytes]:
        """Each event's own bytes, which a parser would not give back."""
        start = max(0, len(self._unread) - 3)
        self._unread += chunk
        while found := _END_OF_EVENT.search(self._unread, start):
            end, start = found.end(), 0
            yield bytes(self._unread[:end])
            del self._unread[:end]

    def _read(self, frame: bytes) -> bool:
        data = "".join(event.data for event in SSEClient(each for each in [frame]).events())
        for document in _documents(data):
            self._format.read(self.reading, document)
            # A client that did not ask for usage may well index the choices that its chunk lacks.
            if self._hide_usage and "usage" in document:
                is_extra = document["usage"] and not document.get("choices")
                frame = b"" if is_extra else _NULL_USAGE.sub(b"", frame, count=1)
        self.body += frame
        return self._format.ends_stream(data, self.reading)


def error_reply(format: Format, status: int, message: str) -> tuple[Head, bytes]:
    body = json.dumps(format.error(status, message)).encode()
    headers = [("Content-Type", "application/json"), ("x-should-retry", "false")]
    return Head(status, headers).decoded(len(body)), body


def _documents(text: str | bytes) -> list[Json]:
    """Without `alt=sse`, Gemini sends a stream's events as one array."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return tables(value if isinstance(value, list) else [value])
