"""Lets any number of runs, on any event loops, use one blocking store through a few threads."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from gepa_stoppers import EvolutionError

T = TypeVar("T")
RETRY_SECONDS = 0.1
_IDLE_SECONDS = 10.0


class Unavailable(EvolutionError):
    """A store gave no answer, or an error that may pass."""


class Workers:
    """Jobs start in order of arrival. The threads are daemons, so a hung store delays no exit."""

    def __init__(self, most: int) -> None:
        self.answers = 0
        """How many jobs have succeeded, which tells a busy store from one that is away."""
        self._most = most
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._changed:
            if len(self._queue) >= self._idle and self._threads < self._most:
                name = "gepa-stoppers-store"
                thread = threading.Thread(target=self._serve, name=name, daemon=True)
                contextvars.Context().run(thread.start)  # It belongs to no one run.
                self._threads += 1
            self._queue.append((job, future))
            self._changed.notify()
        return future

    async def call(self, job: Callable[[], T]) -> T:
        await finished(future := self.submit(job))
        return future.result()

    async def keep_trying(self, attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
        """The time counts from the first failure, as a blocked event loop is no outage."""
        with anyio.CancelScope() as patience:
            while True:
                try:
                    return await attempt()
                except Unavailable as error:
                    problem = str(error).rstrip(".")
                patience.deadline = min(patience.deadline, anyio.current_time() + seconds)
                await anyio.sleep(RETRY_SECONDS)
        raise Unavailable(f"gave up after {seconds:g} s on {problem}")

    def _start_afresh(self) -> None:
        self._queue: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._changed = threading.Condition()
        self._threads = self._idle = 0

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._idle += 1
                has_job = self._changed.wait_for(lambda: self._queue, _IDLE_SECONDS)
                self._idle -= 1
                if not has_job:
                    self._threads -= 1
                    return
                job, future = self._queue.popleft()
            self._perform(job, future)

    def _perform(self, job: Callable[[], T], future: Future[T]) -> None:
        try:
            result = job()
        except Exception as error:
            if isinstance(error, Unavailable):
                self._fail_the_queue(str(error))
            future.set_exception(error)
        else:
            self.answers += 1
            future.set_result(result)

    def _fail_the_queue(self, problem: str) -> None:
        """Otherwise each job would wait out the timeouts of all the jobs before it."""
        with self._changed:
            while self._queue:
                self._queue.popleft()[1].set_exception(Unavailable(problem))


async def finished(future: Future[Any]) -> None:
    """Wait for a job, which goes on if the wait is cancelled."""
    done = anyio.Event()
    # anyio's own way to call a loop waits for it, so one blocked loop would hold up the others.
    loop: Any = anyio.lowlevel.current_token().native_token
    is_asyncio = isinstance(loop, asyncio.AbstractEventLoop)
    call_soon = loop.call_soon_threadsafe if is_asyncio else loop.run_sync_soon

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended, so nobody is waiting.
            call_soon(done.set)

    future.add_done_callback(wake)
    await done.wait()
