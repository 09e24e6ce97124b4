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
from ._http import Answer, Head, Upstream
from ._routes import UnknownEndpoint

Key = tuple[str, int]
"""A hash of the request, and how many times it has been answered before."""

_PREFIX = "reply:"
"""The hashes of journals before version 4 lack it, and were of the request as it was written."""


class KeptReplies:
    """A request counts only if its client got a whole reply, so a retry shifts no later match."""

    def __init__(self, run: AsyncRun | SyncRun, redact: Callable[[bytes], bytes] = bytes) -> None:
        self._run, self._redact = run, redact
        self._counts: dict[str, int] = {}
        self._given_back: dict[str, list[int]] = {}
        self._in_flight: dict[Key, Future[None]] = {}
        self._lock = threading.Lock()
        self._has_old_hashes = any(not digest.startswith(_PREFIX) for digest, _ in self._keys())

    @property
    def count(self) -> int:
        return len(self._keys())

    def forget(self, count: int) -> None:
        """Drop the last `count` replies, so that their requests are sent again."""
        for key in self._keys()[::-1][:count]:
            self._run.forget(key)

    def take(self, call: MeteredCall) -> list[Key]:
        """The keys to look under, if its reply can be kept. The first is the one to keep under."""
        if isinstance(call.format, UnknownEndpoint):
            return []
        digests = [_PREFIX + call.digest, *([_old_digest(call)] if self._has_old_hashes else [])]
        with self._lock:
            return [(digest, self._next_number(digest)) for digest in digests]

    def give_back(self, keys: list[Key]) -> None:
        """For a client that did not get a whole reply."""
        with self._lock:
            for digest, number in keys:
                heapq.heappush(self._given_back.setdefault(digest, []), number)

    async def answer(
        self, keys: list[Key], call: MeteredCall, upstream: Upstream, deliver: Deliver
    ) -> Answer:
        """A retry waits for the reply that its first try is still being sent."""
        done: Future[None] = Future()
        while (earlier := self._in_flight.setdefault(keys[0], done)) is not done:
            await call.call.wait_for(earlier)
        try:
            for key in keys if self._run.result is None else ():
                if (kept := self._run.recall(key)) is not None:
                    return call.reuse(_head(kept), _body(kept))
            answer = await call.make(upstream, deliver)
            if answer.whole and self._run.result is None:
                self._keep(keys[0], call, *answer.whole)
            return answer
        finally:
            del self._in_flight[keys[0]]
            done.set_result(None)

    def _keys(self) -> list[Key]:
        """The program under a meter may keep results of its own in the run."""
        return [
            (key[0], key[1])
            for key in self._run.kept_keys
            if isinstance(key, list)
            and len(key) == 2
            and re.fullmatch(f"({_PREFIX})?[0-9a-f]{{32}}", str(key[0]))
        ]

    def _next_number(self, digest: str) -> int:
        if free := self._given_back.get(digest):
            return heapq.heappop(free)
        self._counts[digest] = self._counts.get(digest, 0) + 1
        return self._counts[digest] - 1

    def _keep(self, key: Key, call: MeteredCall, head: Head, body: bytes) -> None:
        kept: dict[str, object] = {"type": head.content_type}
        try:
            kept["body"] = self._redact(body).decode()
        except UnicodeDecodeError:
            kept["base64"] = base64.b64encode(body).decode()
        if own := {k: v for k, v in head.headers if k.lower().startswith(call.format.kept_headers)}:
            kept["headers"] = own
        used = call.records[-1].usage
        self._run.keep(key, kept, tokens=used.tokens, cost=used.cost)


def _head(kept: Any) -> Head:
    return Head(200, [("Content-Type", kept["type"]), *kept.get("headers", {}).items()])


def _body(kept: Any) -> bytes:
    return base64.b64decode(kept["base64"]) if "base64" in kept else str(kept["body"]).encode()


def _old_digest(call: MeteredCall) -> str:
    content = {name: value for name, value in call.body.items() if name != "prompt_cache_key"}
    text = json.dumps([call.request.url_without_key, content])
    return hashlib.sha256(text.encode()).hexdigest()[:32]
