"""Delivers events in order, from a thread that neither the run nor the process waits for."""

from __future__ import annotations

import html
import json
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal

from ._endpoint import Endpoint, Failure
from ._facts import Facts

_CAPACITY = 1000
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 30.0

Delivery = Future[bool]
"""Whether the endpoint confirmed an event."""
Format = Literal["json", "slack", "google_chat"]
_EVENTS_IN_A_BODY: dict[Format, int] = {"json": 1, "slack": 10, "google_chat": 10}
"""The most that one request can hold. In a chat's message, each is a line."""
# Google Chat has no way to escape them, and would read <users/all> as a mention.
_LOOKALIKES = str.maketrans(
    "<>",
    "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
)


@dataclass
class _Message:
    event: Facts
    delivery: Delivery = field(default_factory=Future)
    retries: int = 0


class Outbox:
    """It has a thread only while events wait, so a run that posts nothing pays for none.

    When it is full, the oldest event makes room, since a later one has all the totals.
    """

    def __init__(
        self, endpoint: Endpoint, format: Format, retries: int, on_drop: Callable[[Failure], None]
    ) -> None:
        self.delivered = 0
        self.last_failure: str | None = None
        self.is_throttled = False
        """Whether the endpoint's last answer was that it gets too many requests."""
        self._endpoint, self._format, self._retries = endpoint, format, retries
        self._on_drop = on_drop
        self._waiting: deque[_Message] = deque()
        self._in_flight: list[_Message] = []
        self._changed = threading.Condition()
        self._is_sending = False
        self._abandoned = threading.Event()

    def put(self, event: Facts) -> Delivery:
        message = _Message(event)
        with self._changed:
            self._waiting.append(message)
            if self._abandoned.is_set() or len(self._waiting) > _CAPACITY:
                self._waiting.popleft().delivery.set_result(False)
            elif not self._is_sending:
                threading.Thread(target=self._send, name="gepa-webhook", daemon=True).start()
                self._is_sending = True
        return message.delivery

    def drain(self, seconds: float, *, or_until_throttled: bool = False) -> None:
        """As the run ends, wait this long at most for the events that are left."""
        with self._changed:
            self._changed.wait_for(
                lambda: not self._is_sending or (or_until_throttled and self.is_throttled), seconds
            )

    def abandon(self) -> None:
        with self._changed:
            self._abandoned.set()
            for message in (*self._in_flight, *self._waiting):
                message.delivery.set_result(False)
            self._in_flight = []
            self._waiting.clear()

    def _send(self) -> None:
        while events := self._take():
            failure = self._endpoint.post(_body_of(events, self._format))
            self._abandoned.wait(self._conclude(failure))

    def _take(self) -> list[Facts]:
        """The next request's events. An endpoint that throttles gets the most out of each one."""
        with self._changed:
            if not self._waiting:
                self._is_sending = False
                self._changed.notify_all()
                return []
            count = _EVENTS_IN_A_BODY[self._format] if self.is_throttled else 1
            if self.is_throttled and self._waiting[-1].event["event"] == "end":
                self._waiting.rotate()
            self._in_flight = [
                self._waiting.popleft() for _ in range(min(count, len(self._waiting)))
            ]
            return sorted((each.event for each in self._in_flight), key=lambda it: it["sequence"])

    def _conclude(self, failure: Failure | None) -> float:
        """Put back what is to be tried again. Gives the pause before the next request."""
        with self._changed:
            sent, self._in_flight = self._in_flight, []
            self.is_throttled = failure is not None and failure.is_throttling
            self._changed.notify_all()
            if failure is None:
                self.delivered += len(sent)
                for message in sent:
                    message.delivery.set_result(True)
                return 0.0
            self.last_failure, pause = failure.cause, 0.0
            for message in reversed(sent):
                if failure.transient and message.retries < self._retries:
                    pause = max(_FIRST_PAUSE_SECONDS * 4**message.retries, failure.retry_after)
                    message.retries += 1
                    self._waiting.appendleft(message)
                else:
                    message.delivery.set_result(False)
                    self._on_drop(failure)
            return min(pause, _LONGEST_PAUSE_SECONDS)


def _body_of(events: Sequence[Facts], format: Format) -> bytes:
    """Events, as the body that this kind of receiver accepts."""
    text = "\n".join(event["text"] for event in events)
    if format == "slack":
        body = {"text": html.escape(text, quote=False)}
    elif format == "google_chat":  # It rejects any field that it does not know.
        body = {"text": text.translate(_LOOKALIKES)}
    else:
        [body] = events
    # A loop's own record may hold anything, such as an id that is a UUID.
    return json.dumps(body, default=str).encode()
