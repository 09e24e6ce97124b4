"""A layer around a call, which answers it from the run's journal if it was paid for before."""

from __future__ import annotations

import base64
import hashlib
import heapq
import json
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from gepa_stoppers import AsyncRun, SyncRun

from ._call import Deliver, MeteredCall
from ._formats.base import Json
from ._http import Answer, Upstream
from ._routes import UnknownEndpoint

Key = tuple[str, int]
"""A hash of the request, and how many times it has been answered before."""


class KeptReplies:
    """A request counts only if its client got a whole reply, so a retry shifts no later match."""

    def __init__(self, run: AsyncRun | SyncRun, redact: Callable[[bytes], bytes] = bytes) -> None:
        self._run, self._redact = run, redact
        self._counts: dict[str, int] = {}
        self._given_back: dict[str, list[int]] = {}
        self._in_flight: dict[Key, Future[None]] = {}
        self._lock = threading.Lock()

    def take(self, call: MeteredCall) -> Key | None:
        """None for a request whose reply is never kept."""
        if isinstance(call.format, UnknownEndpoint):
            return None
        digest = _digest(call.request.url, call.body)
        with self._lock:
            if free := self._given_back.get(digest):
                return digest, heapq.heappop(free)
            self._counts[digest] = self._counts.get(digest, 0) + 1
            return digest, self._counts[digest] - 1

    def give_back(self, key: Key) -> None:
        """For a client that did not get a whole reply."""
        with self._lock:
            heapq.heappush(self._given_back.setdefault(key[0], []), key[1])

    async def answer(
        self, key: Key, call: MeteredCall, upstream: Upstream, deliver: Deliver
    ) -> Answer:
        """A retry waits for the reply that its first try is still being sent."""
        done: Future[None] = Future()
        while (earlier := self._in_flight.setdefault(key, done)) is not done:
            await call.call.wait_for(earlier)
        try:
            if self._run.result is None and (kept := self._run.recall(key)) is not None:
                return call.reuse(kept["type"], _body(kept))
            answer = await call.make(upstream, deliver)
            if answer.whole and self._run.result is None:
                self._keep(key, call, *answer.whole)
            return answer
        finally:
            del self._in_flight[key]
            done.set_result(None)

    def _keep(self, key: Key, call: MeteredCall, content_type: str, body: bytes) -> None:
        try:
            kept = {"type": content_type, "body": self._redact(body).decode()}
        except UnicodeDecodeError:
            kept = {"type": content_type, "base64": base64.b64encode(body).decode()}
        used = call.records[-1].usage
        self._run.keep(key, kept, tokens=used.tokens, cost=used.cost)


def _body(kept: Any) -> bytes:
    return base64.b64decode(kept["base64"]) if "base64" in kept else str(kept["body"]).encode()


def _digest(url: str, body: Json) -> str:
    """Without what changes from one run to the next, and has no bearing on the reply."""
    url = re.sub(r"(?<=[?&])key=[^&]*", "", url)
    content = {name: value for name, value in body.items() if name != "prompt_cache_key"}
    return hashlib.sha256(json.dumps([url, content]).encode()).hexdigest()[:32]
