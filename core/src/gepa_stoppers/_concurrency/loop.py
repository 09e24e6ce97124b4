"""An event loop as any thread may use it, and two ways to wake a task that waits on one."""

from __future__ import annotations

import asyncio
import contextlib
import math
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel


class Loop:
    """The event loop that is running where this is made."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        native: Any = anyio.lowlevel.current_token().native_token
        self.now: Callable[[], float]
        """Unlike `anyio.current_time`, this can be read from any thread."""
        if isinstance(native, asyncio.AbstractEventLoop):
            self._schedule, self.now = native.call_soon_threadsafe, native.time
            self._spawn: Callable[..., object] = partial(_spawn_on, native)
        else:
            self._schedule = native.run_sync_soon
            self.now = sys.modules["trio"].lowlevel.current_clock().current_time
            self._spawn = sys.modules["trio"].lowlevel.spawn_system_task

    @property
    def is_current(self) -> bool:
        return threading.get_ident() == self.thread

    def call_soon(self, function: Callable[[], object]) -> None:
        """Safe in any thread, and in a signal handler."""
        with contextlib.suppress(RuntimeError):  # The loop has ended, so nobody is waiting.
            self._schedule(function)

    def wait_for(self, awaitable: Awaitable[object], *, unless: Latch) -> object:
        """From another thread, have the loop await this. If `unless` opens, give up with None."""
        future: Future[object] = Future()
        done = Latch()

        async def run() -> None:
            with unless.cancelling():
                try:
                    future.set_result(await awaitable)
                except anyio.get_cancelled_exc_class():
                    raise
                except BaseException as error:
                    future.set_exception(error)
                finally:
                    done.open()

        self.call_soon(partial(self._spawn, run, context=copy_context()))
        with unless.calling(done.open):
            done.block()
        return future.result() if future.done() else None


_tasks: set[object] = set()  # asyncio holds its tasks only weakly.


def _spawn_on(loop: asyncio.AbstractEventLoop, job: Callable[[], Any], *, context: Any) -> None:
    _tasks.add(task := loop.create_task(job(), context=context))
    task.add_done_callback(_tasks.discard)


class Latch:
    """An event that any thread may open, once, and that tasks and threads may both wait for.

    It needs no lock, because whoever pops a callback off the dict is the one who calls it.
    """

    __slots__ = ("_callbacks", "is_open")

    def __init__(self) -> None:
        self.is_open = False
        self._callbacks: dict[Callable[[], object], None] = {}

    def open(self) -> None:
        self.is_open = True
        while self._callbacks:
            try:
                callback, _ = self._callbacks.popitem()
            except KeyError:
                return
            callback()

    @contextlib.contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback`, in whichever thread, if the latch is open at any time in the block."""
        self._callbacks[callback] = None
        if self.is_open:
            self.open()
        try:
            yield
        finally:
            self._callbacks.pop(callback, None)

    @contextlib.contextmanager
    def cancelling(self) -> Iterator[anyio.CancelScope]:
        """A cancel scope that is cancelled when the latch opens."""
        with anyio.CancelScope() as scope, self.calling(partial(Loop().call_soon, scope.cancel)):
            yield scope

    async def wait(self) -> None:
        if not self.is_open:
            opened = anyio.Event()
            with self.calling(partial(Loop().call_soon, opened.set)):
                await opened.wait()

    def block(self, seconds: float = math.inf) -> None:
        opened = threading.Event()
        with self.calling(opened.set):
            opened.wait(None if seconds == math.inf else seconds)


class Alarm:
    """Lets one task sleep until the earliest time that anybody has asked for since it last woke."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._due = math.inf
        self._requested = math.inf  # Spares the loop a request that would change nothing.
        self._sleep = anyio.CancelScope()

    def set(self, seconds: float = 0.0) -> None:
        """Safe in any thread, and in a signal handler."""
        if (due := self._loop.now() + seconds) < self._requested:
            self._requested = due
            self._loop.call_soon(partial(self._bring_forward, due))

    async def wait(self, seconds: float = math.inf) -> None:
        self._requested = self._due = min(self._due, self._loop.now() + seconds)
        with anyio.CancelScope(deadline=self._due) as self._sleep:
            await anyio.sleep_forever()
        self._requested = self._due = math.inf

    def _bring_forward(self, due: float) -> None:
        self._sleep.deadline = self._due = min(self._due, due)
