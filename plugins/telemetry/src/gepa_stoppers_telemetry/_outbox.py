"""Delivers events in order, from a thread that neither the run nor the process waits for."""

from __future__ import annotations

import logging
import threading
from collections import deque

from ._endpoint import Endpoint

_CAPACITY = 1000
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 30.0

_log = logging.getLogger("gepa_stoppers.telemetry")


class Outbox:
    """When it is full, the oldest event makes room, since a later one has all the totals."""

    def __init__(self, endpoint: Endpoint, retries: int) -> None:
        self._endpoint = endpoint
        self._retries = retries
        self._waiting: deque[bytes] = deque(maxlen=_CAPACITY)
        self._changed = threading.Condition()
        self._closing = False
        self._abandoned = threading.Event()
        self._sender = threading.Thread(target=self._send, name="gepa-webhook", daemon=True)
        self.delivered = 0
        self.last_failure: str | None = None
        self._sender.start()

    def put(self, body: bytes) -> None:
        with self._changed:
            self._waiting.append(body)
            self._changed.notify()

    def drain(self, seconds: float) -> None:
        """Take no more events, and wait this long at most for those that are left."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._sender.join(seconds)

    def abandon(self) -> None:
        self._abandoned.set()

    def _send(self) -> None:
        warned = False
        while (body := self._take()) is not None:
            if self._deliver(body):
                self.delivered += 1
            elif not (warned or self._closing):
                warned = True
                _log.warning("webhook: dropped an event (%s). The run goes on.", self.last_failure)

    def _take(self) -> bytes | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            if self._abandoned.is_set() or not self._waiting:
                return None
            return self._waiting.popleft()

    def _deliver(self, body: bytes) -> bool:
        retries = 0
        while failure := self._endpoint.post(body):
            self.last_failure = failure.cause
            if not failure.transient or retries == self._retries:
                return False
            pause = max(_FIRST_PAUSE_SECONDS * 4**retries, failure.retry_after)
            if self._abandoned.wait(min(pause, _LONGEST_PAUSE_SECONDS)):
                return False
            retries += 1
        return True
