"""Runs blocking functions in threads that neither delay a stop nor keep the process alive."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import os
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
import sniffio

T = TypeVar("T")
_IDLE_SECONDS = 10.0
_QUICK_SECONDS = 0.00025
"""About what it costs to wake a thread, and to hear back from it through the event loop."""
_QUICK_IN_A_ROW = 8
_IN_PLACE_SECONDS = 0.005

_Outcome = Callable[[Any, BaseException | None], object]
_Inbox = queue.SimpleQueue[tuple[Callable[[], object], _Outcome]]
_idle: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def start(job: Callable[[], object], deliver: _Outcome) -> None:
    """Run `job` in a daemon thread, which then calls `deliver(result, error)`."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="gepa-stoppers", daemon=True).start()
    inbox.put((job, deliver))


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            _perform(inbox, *inbox.get(timeout=_IDLE_SECONDS))
        except queue.Empty:
            with contextlib.suppress(ValueError):  # Just taken off the list: a job is on its way.
                _idle.remove(inbox)
                return


def _perform(inbox: _Inbox, job: Callable[[], object], deliver: _Outcome) -> None:
    try:
        result, error = job(), None
    except BaseException as raised:
        result, error = None, raised
    _idle.append(inbox)  # Before the caller wakes, so that its next job finds this thread.
    deliver(result, error)


class DaemonThreads(ThreadPoolExecutor):
    """An unbounded pool that nothing waits for. asyncio insists on this base class."""

    def __init__(self) -> None:
        pass

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def deliver(result: T, error: BaseException | None) -> None:
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)

        start(partial(fn, *args, **kwargs), deliver)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        pass


daemon_threads = DaemonThreads()


def thread_safe_scheduler() -> Callable[[Callable[[], object]], None]:
    """A function that has the present event loop call something soon, from any thread."""
    native: Any = anyio.lowlevel.current_token().native_token
    schedule = getattr(native, "call_soon_threadsafe", None) or native.run_sync_soon

    def call_soon(function: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended, so nobody is waiting.
            schedule(function)

    return call_soon


async def result_of(future: Future[T]) -> T:
    """Wait for a future. If the wait is cancelled, work that has begun is abandoned."""
    if not future.done():
        done = Latch()
        future.add_done_callback(lambda _: done.open())
        try:
            await done.wait()
        except BaseException:
            future.cancel()
            raise
    return future.result()


def context_for_threads() -> contextvars.Context:
    """In which another thread, or event loop, still knows which run it belongs to."""
    context = contextvars.copy_context()
    context.run(sniffio.current_async_library_cvar.set, None)
    return context


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def as_async(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """A user's function, sync or async, such that cancelling a call returns at once."""
    return function if is_async(function) else Blocking(function)


class Latch:
    """Opened once from any thread, and waited for by one task."""

    def __init__(self) -> None:
        self._open = False
        self._shut = threading.Lock()
        self._shut.acquire()
        self._wake: Callable[[], None] | None = None

    def open(self) -> None:
        self._open = True
        self._shut.release()
        if self._wake is not None:
            self._wake()

    def wait_in_place(self) -> bool:
        """Block the event loop for a moment at most. True if that was long enough."""
        return self._shut.acquire(timeout=_IN_PLACE_SECONDS)

    async def wait(self) -> None:
        if not self._open:
            opened = anyio.Event()
            self._wake = partial(thread_safe_scheduler(), opened.set)
            if not self._open:  # It may have been opened before `_wake` was there.
                await opened.wait()


class Blocking:
    """A blocking function, to be awaited. While its calls are quick, they are awaited in place."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._quick_in_a_row = 0

    @property
    def is_quick(self) -> bool:
        return self._quick_in_a_row >= _QUICK_IN_A_ROW

    async def __call__(self, /, *args: object, **kwargs: object) -> Any:
        # No Future here: its locks would be a large part of what a call costs.
        done = Latch()
        outcome: list[Any] = []

        def deliver(result: object, error: BaseException | None) -> None:
            outcome.extend((result, error))
            done.open()

        start(partial(context_for_threads().run, self.timed, *args, **kwargs), deliver)
        if self.is_quick and not done.wait_in_place():
            self._quick_in_a_row = 0
        await done.wait()
        result, error = outcome
        if error is not None:
            raise error
        return await result if inspect.isawaitable(result) else result

    def timed(self, /, *args: object, **kwargs: object) -> Any:
        """Call it in the present thread."""
        started = time.perf_counter()
        try:
            return self._function(*args, **kwargs)
        finally:
            quick = time.perf_counter() - started < _QUICK_SECONDS
            self._quick_in_a_row = self._quick_in_a_row + 1 if quick else 0
