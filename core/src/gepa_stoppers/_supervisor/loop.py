"""The event loop that a run lives on, as seen from any thread."""

from __future__ import annotations

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.from_thread
import anyio.lowlevel

from .._threads import daemon_threads, result_of, thread_safe_scheduler

T = TypeVar("T")


class HomeLoop:
    """A run nested in a blocking function has a loop of its own, yet answers to this one's run."""

    def __init__(self) -> None:
        self.call_soon = thread_safe_scheduler()
        self._token = anyio.lowlevel.current_token()
        self._thread = threading.get_ident()
        native = self._token.native_token
        self._asyncio = native if isinstance(native, asyncio.AbstractEventLoop) else None
        # Unlike `anyio.current_time`, these can be read from any thread.
        self._clock: Callable[[], float] = (
            self._asyncio.time
            if self._asyncio
            else sys.modules["trio"].lowlevel.current_clock().current_time
        )
        self._started = self._clock()
        self._ended: float | None = None

    @property
    def running(self) -> bool:
        return self._ended is None

    @property
    def is_current(self) -> bool:
        return threading.get_ident() == self._thread

    @property
    def is_paused(self) -> bool:
        """As when Ctrl+C has left `run_until_complete`, and the run's task is still there."""
        return self._asyncio is not None and not self._asyncio.is_running()

    def seconds(self) -> float:
        """Time since the start, by the loop's own clock."""
        return (self._clock() if self._ended is None else self._ended) - self._started

    def stop_clock(self) -> None:
        self._ended = self._clock()

    async def run(self, function: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self.is_current:
            return await function()
        hop = partial(anyio.from_thread.run, function, token=self._token)
        future: Future[T] = daemon_threads.submit(hop)
        with anyio.CancelScope(shield=True):  # It goes on over there, so its outcome must be heard.
            await result_of(future)
        return future.result()


async def until(condition: Callable[[], object]) -> None:
    """Polls, since the condition may be met from another thread or another loop."""
    while not condition():  # noqa: ASYNC110
        await anyio.sleep(0.005)
