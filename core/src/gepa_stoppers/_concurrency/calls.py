"""Calls a user's function, sync or async, in such a way that it can be cancelled or abandoned."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import anyio

from .threads import context_for_threads, daemon_threads, result_of

CLEANUP_SECONDS = 1.0
"""How long cancelled code may spend in its `finally` blocks."""

Job = Callable[[], Awaitable[object]]

abandoned: set[object] = set()
"""Tasks that outlasted their cancellation. Nothing waits for them any more."""


async def call_here(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """Await an async function in this task, or a blocking one in a thread."""
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    ):
        return await function(*args, **kwargs)
    context = context_for_threads()
    result = await result_of(daemon_threads.submit(context.run, function, *args, **kwargs))
    return await result if inspect.isawaitable(result) else result


async def call_isolated(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """`call_here`, in one of the `IsolatedTasks`."""
    tasks, results = IsolatedTasks(), []

    async def job() -> None:
        results.append(await tasks.call(function, *args, **kwargs))

    await tasks.run([job])
    return results[0]


class IsolatedTasks:
    """Runs each job in a task of its own, with its own copy of the caller's context variables.

    The tasks are outside the caller's cancel scopes. However the caller is cancelled, each job is
    cancelled once, as `asyncio.wait_for` would do it, so that it can still await in a `finally`
    block. A job that has not ended `CLEANUP_SECONDS` later is abandoned.
    """

    def __init__(self) -> None:
        self.cancelled = False
        """Once this is set, whatever a job returns or raises may be due to the cancellation."""
        self._context = contextvars.copy_context()
        self._asyncio = asyncio._get_running_loop()
        self._unfinished = 0
        self._running: set[Any] = set()
        self._errors: list[BaseException] = []
        self._failed_or_done, self._done = anyio.Event(), anyio.Event()

    async def run(self, jobs: Iterable[Job], at_once: int = 1) -> None:
        """Give one job or more. The first to raise cancels the rest, and its error is raised."""
        self._jobs = iter(jobs)
        while self._unfinished < at_once and self._start_next():
            pass
        try:
            await self._failed_or_done.wait()
        finally:
            if self._unfinished:
                await self._cancel()
        if self._errors:
            raise self._errors[0]

    async def call(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """For use in a job. A cancellation that came from elsewhere becomes an ordinary error."""
        try:
            return await call_here(function, *args, **kwargs)
        except asyncio.CancelledError as error:
            if self.cancelled:
                raise
            raise concurrent.futures.CancelledError("what it awaited was cancelled") from error

    def _start_next(self) -> bool:
        if self.cancelled or self._errors or (job := next(self._jobs, None)) is None:
            return False
        self._unfinished += 1
        context = self._context.copy()
        if self._asyncio:  # Not `create_task`: an eager task factory would recurse into every job.
            asyncio.Task(self._run(job), loop=self._asyncio, context=context)
        else:
            sys.modules["trio"].lowlevel.spawn_system_task(self._run, job, context=context)
        return True

    async def _run(self, job: Job) -> None:
        handle: Any = asyncio.current_task() if self._asyncio else anyio.CancelScope()
        self._running.add(handle)
        try:
            with contextlib.nullcontext() if self._asyncio else handle:
                if not self.cancelled:
                    await job()
        except BaseException as error:  # Left in a task, KeyboardInterrupt would crash the loop.
            self._errors.append(error)
            self._failed_or_done.set()
        self._running.remove(handle)
        abandoned.discard(handle)
        self._unfinished -= 1
        if not self._start_next() and not self._unfinished:
            self._failed_or_done.set()
            self._done.set()

    async def _cancel(self) -> None:
        self.cancelled = True
        for handle in list(self._running):
            handle.cancel()
        with anyio.move_on_after(CLEANUP_SECONDS, shield=True) as patience:
            while self._unfinished and not patience.cancel_called:
                # asyncio's own cancellations pass through a shield.
                with contextlib.suppress(asyncio.CancelledError):
                    await self._done.wait()
        for handle in list(self._running):
            handle.cancel()
            abandoned.add(handle)
