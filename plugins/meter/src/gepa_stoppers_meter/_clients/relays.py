"""Makes a call apart from its client, in a thread or a task of its own.

So a stop can abandon a call that hangs, a stream that its client leaves unread cannot keep others
waiting for its reservation, and a reply that its client gives up on is still read for its usage.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import math
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any

import anyio
import anyio.lowlevel

from gepa_stoppers import Stopped

from .._call import Call
from .._http import READ_ON_SECONDS, Head, Part, Upstream

_Item = Part | BaseException | None
"""None ends a reply."""

_tasks: set[object] = set()  # asyncio holds its tasks only weakly.


class _HangUp(Exception):
    """Nobody needs the rest of the reply."""


class BlockingRelay:
    """Making one waits for the head of the reply. Then iterate over it for the body."""

    def __init__(
        self,
        call: Call,
        send: Callable[[bytes], AbstractContextManager[tuple[Head, Iterator[bytes]]]],
        unsent_errors: tuple[type[BaseException], ...],
    ) -> None:
        self._call, self._send = call, send
        self._items: queue.SimpleQueue[_Item] = queue.SimpleQueue()
        self._wanted_until = math.inf
        upstream = Upstream(self._sending, unsent_errors)
        run = contextvars.copy_context().run
        name = "gepa-stoppers call"
        threading.Thread(target=run, args=[self._pump, upstream], name=name, daemon=True).start()
        self.head: Head = self._next()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._next, None)

    def close(self) -> None:
        seconds = READ_ON_SECONDS if self._call.is_worth_finishing else 0
        self._wanted_until = min(self._wanted_until, time.monotonic() + seconds)

    def _next(self) -> Any:
        try:
            return _unwrapped(self._items.get())
        except BaseException:
            self.close()
            raise

    def _pump(self, upstream: Upstream) -> None:
        relaying = self._call.relay(upstream, self._deliver, blocking=True)
        try:
            with self._call.work.on_cut_off(self._abandon):
                relaying.send(None)  # It blocks where it would wait, so this runs it to its end.
        except StopIteration as end:
            for item in (*end.value, None):
                self._items.put(item)
        except BaseException as error:
            self._items.put(error)

    @asynccontextmanager
    async def _sending(self, content: bytes) -> AsyncIterator[tuple[Head, AsyncIterator[bytes]]]:
        if time.monotonic() >= self._wanted_until:
            self._call.was_sent = False
            raise _HangUp
        with self._send(content) as (head, chunks):
            yield head, _as_async(chunks)

    def _deliver(self, part: Part) -> None:
        if time.monotonic() >= self._wanted_until:
            raise _HangUp
        self._items.put(part)

    def _abandon(self, stop: Stopped) -> None:
        self._wanted_until = -math.inf
        self._items.put(stop)


class AsyncRelay:
    """Await `start` for the head of the reply. Then iterate over it for the body."""

    def __init__(self, call: Call, upstream: Upstream) -> None:
        self._call, self._upstream = call, upstream
        self._items: deque[_Item] = deque()
        self._arrived = anyio.Event()
        self._scope = anyio.CancelScope()
        self._loop: Any = anyio.lowlevel.current_token().native_token

    async def start(self) -> Head:
        if isinstance(self._loop, asyncio.AbstractEventLoop):
            _tasks.add(task := self._loop.create_task(self._pump()))
            task.add_done_callback(_tasks.discard)
        else:
            spawn = sys.modules["trio"].lowlevel.spawn_system_task
            spawn(self._pump, context=contextvars.copy_context())
        head: Head = await self._next()
        return head

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await self._next()) is not None:
            yield chunk

    def close(self) -> None:
        seconds = READ_ON_SECONDS if self._call.is_worth_finishing else 0
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + seconds)

    async def _next(self) -> Any:
        try:
            while not self._items:
                self._arrived = anyio.Event()
                await self._arrived.wait()
        except anyio.get_cancelled_exc_class():
            self.close()
            raise
        return _unwrapped(self._items.popleft())

    async def _pump(self) -> None:
        try:
            with self._scope, self._call.work.on_cut_off(self._abandon_soon):
                for item in (*await self._call.relay(self._upstream, self._put), None):
                    self._put(item)
        except BaseException as error:
            self._put(error)

    def _put(self, item: _Item) -> None:
        self._items.append(item)
        self._arrived.set()

    def _abandon_soon(self, stop: Stopped) -> None:
        def abandon() -> None:
            self._put(stop)
            self._scope.cancel()

        soon = getattr(self._loop, "call_soon_threadsafe", None) or self._loop.run_sync_soon
        with contextlib.suppress(RuntimeError):  # The loop has ended, so nobody is waiting.
            soon(abandon)


def _unwrapped(item: _Item) -> Part | None:
    if isinstance(item, BaseException):
        raise item
    return item


async def _as_async(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk
