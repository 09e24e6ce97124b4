"""Runs blocking functions in threads that neither delay a stop nor keep the process alive."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
import sniffio

T = TypeVar("T")
_IDLE_SECONDS = 10.0

_Outcome = Callable[[Any, BaseException | None], object]
_Inbox = queue.SimpleQueue[tuple[Callable[[], object], _Outcome]]
_idle: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _start(job: Callable[[], object], deliver: _Outcome) -> None:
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

        _start(partial(fn, *args, **kwargs), deliver)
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
        done, call_soon = anyio.Event(), thread_safe_scheduler()
        future.add_done_callback(lambda _: call_soon(done.set))
        try:
            await done.wait()
        except BaseException:
            future.cancel()
            raise
    return future.result()


def in_this_context(function: Callable[..., T], *args: object, **kwargs: object) -> Callable[[], T]:
    """A job for another thread that still knows which run it belongs to."""
    context = contextvars.copy_context()
    context.run(sniffio.current_async_library_cvar.set, None)
    return partial(context.run, function, *args, **kwargs)


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


async def call(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """Call a user's function, sync or async, so that cancelling the call returns at once."""
    if is_async(function):
        return await function(*args, **kwargs)
    return await in_thread(function, *args, **kwargs)


async def in_thread(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    # No Future here: its locks would be a large part of what a call costs.
    done, call_soon = anyio.Event(), thread_safe_scheduler()
    outcome: list[Any] = []

    def deliver(result: object, error: BaseException | None) -> None:
        outcome.extend((result, error))
        call_soon(done.set)

    _start(in_this_context(function, *args, **kwargs), deliver)
    await done.wait()
    result, error = outcome
    if error is not None:
        raise error
    return await result if inspect.isawaitable(result) else result
