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
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel

from gepa_stoppers import Stopped

from .._exchange import Exchange
from .._http import GIVE_WAY_SECONDS, READ_ON_SECONDS, Head, Part, Refusal, Upstream

_Item = Part | BaseException | None
"""None ends a reply."""

_tasks: set[object] = set()  # asyncio holds its tasks only weakly.


class _HangUp(Exception):
    """Nobody needs the rest of the reply."""


class _Unsent(Exception):
    """Nobody needs the reply, and the request has yet to go."""


class BlockingRelay:
    """Making one waits for the head of the reply. Then iterate over it for the body."""

    def __init__(
        self,
        exchange: Exchange,
        send: Callable[[bytes, str | None], AbstractContextManager[tuple[Head, Iterator[bytes]]]],
        unsent_errors: tuple[type[BaseException], ...],
        *,
        can_sign: bool = False,
    ) -> None:
        self._exchange: Exchange | None = exchange
        self._send = send
        self._items: queue.SimpleQueue[_Item] = queue.SimpleQueue()
        self._wanted_until = math.inf
        self._is_room_wanted = False
        upstream = Upstream(self._sending, (*unsent_errors, _Unsent), can_sign)
        run = contextvars.copy_context().run
        thread = threading.Thread(target=run, args=[self._pump, upstream], daemon=True)
        thread.name = "gepa-stoppers call"
        contextvars.Context().run(thread.start)
        self._thread = thread
        self.head: Head = self._next()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._next, None)

    def close(self, *, gave_up: bool = False) -> None:
        if (exchange := self._exchange) is not None:
            exchange.client_left(gave_up=gave_up)
            seconds = READ_ON_SECONDS if exchange.metered.is_worth_finishing else 0
            self._wanted_until = min(self._wanted_until, time.monotonic() + seconds)
            if self._is_room_wanted:
                self._give_way()

    def _next(self) -> Any:
        try:
            if (item := _unwrapped(self._items.get())) is None:
                self._items.put(None)
                self._thread.join()  # Its context must not keep the patches after the meter's end.
            return item
        except BaseException:
            self.close(gave_up=True)
            raise

    def _pump(self, upstream: Upstream) -> None:
        assert self._exchange is not None
        call = self._exchange.metered.call
        try:
            with call.on_cut_off(self._abandon), call.on_room_wanted(self._give_way):
                relaying = _answer(self._exchange, upstream, self._deliver)
                relaying.send(None)  # It blocks where it would wait, so this runs it to its end.
        except StopIteration as end:
            for item in (*end.value, None):
                self._items.put(item)
        except BaseException as error:
            self._items.put(error)
        self._exchange = None

    @asynccontextmanager
    async def _sending(
        self, content: bytes, path: str | None
    ) -> AsyncIterator[tuple[Head, AsyncIterator[bytes]]]:
        if self._wanted_until < math.inf:
            raise _Unsent
        with self._send(content, path) as (head, chunks):
            yield head, self._while_wanted(chunks)

    async def _while_wanted(self, chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
        for chunk in chunks:
            if time.monotonic() >= self._wanted_until:
                raise _HangUp
            yield chunk

    def _deliver(self, part: Part) -> None:
        self._items.put(part)

    def _abandon(self, stop: Stopped) -> None:
        self._wanted_until = -math.inf
        self._items.put(stop)

    def _give_way(self) -> None:
        """A call whose client has left may be hung in a read, so another thread gives up on it."""
        self._is_room_wanted, exchange, left = True, self._exchange, self._wanted_until
        if exchange is not None and time.monotonic() + GIVE_WAY_SECONDS < left < math.inf:
            self._wanted_until = time.monotonic() + GIVE_WAY_SECONDS
            timer = threading.Timer(GIVE_WAY_SECONDS, exchange.metered.abandon)
            timer.daemon = True
            contextvars.Context().run(timer.start)


class AsyncRelay:
    """Await `start` for the head of the reply. Then iterate over it for the body."""

    def __init__(self, exchange: Exchange, upstream: Upstream) -> None:
        self._exchange, self._upstream = exchange, upstream
        self._has_left = self._is_room_wanted = False
        self._items: deque[_Item] = deque()
        self._arrived = anyio.Event()
        self._scope = anyio.CancelScope()
        self._now = _clock()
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

    def close(self, *, gave_up: bool = False) -> None:
        self._has_left = True
        self._exchange.client_left(gave_up=gave_up)
        seconds = READ_ON_SECONDS if self._exchange.metered.is_worth_finishing else 0
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + seconds)
        if self._is_room_wanted:
            self._hurry()

    async def _next(self) -> Any:
        try:
            while not self._items:
                self._arrived = anyio.Event()
                await self._arrived.wait()
        except anyio.get_cancelled_exc_class():
            self.close(gave_up=True)
            raise
        return _unwrapped(self._items.popleft())

    async def _pump(self) -> None:
        call = self._exchange.metered.call
        try:
            with self._scope, call.on_cut_off(self._abandon), call.on_room_wanted(self._give_way):
                for item in (*await _answer(self._exchange, self._upstream, self._put), None):
                    self._put(item)
        except BaseException as error:
            self._put(error)

    def _put(self, item: _Item) -> None:
        self._items.append(item)
        self._arrived.set()

    def _abandon(self, stop: Stopped) -> None:
        self._soon(partial(self._put, stop))
        self._soon(self._scope.cancel)

    def _give_way(self) -> None:
        """A call whose client has left may be hung, and must not keep the room from others."""
        self._is_room_wanted = True
        if self._has_left:
            self._soon(self._hurry)

    def _hurry(self) -> None:
        self._scope.deadline = min(self._scope.deadline, self._now() + GIVE_WAY_SECONDS)

    def _soon(self, function: Callable[[], object]) -> None:
        soon = getattr(self._loop, "call_soon_threadsafe", None) or self._loop.run_sync_soon
        with contextlib.suppress(RuntimeError):  # The loop has ended, so nobody is waiting.
            soon(function)


async def _answer(
    exchange: Exchange, upstream: Upstream, deliver: Callable[[Part], object]
) -> list[Part]:
    try:
        return await exchange.answer(upstream, deliver)
    except Refusal as refusal:  # As an ordinary error, an SDK would retry it.
        exchange.metered.call.fail(refusal)


def _clock() -> Callable[[], float]:
    """The event loop's, which a callback can read too."""
    if loop := asyncio._get_running_loop():
        return loop.time
    now: Callable[[], float] = sys.modules["trio"].lowlevel.current_clock().current_time
    return now


def _unwrapped(item: _Item) -> Part | None:
    if isinstance(item, BaseException):
        raise item
    return item
