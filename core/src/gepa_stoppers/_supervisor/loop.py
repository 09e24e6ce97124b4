"""The event loop that a run lives on, as seen from any thread."""

from __future__ import annotations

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
        self._clock = self._token.backend_class.current_time
        self._started = self._now = self._clock()
        self.running = True

    @property
    def is_current(self) -> bool:
        return threading.get_ident() == self._thread

    def seconds(self) -> float:
        """Time since the start, by the loop's own clock. Other threads get the last reading."""
        if self.running and self.is_current:
            self._now = self._clock()
        return self._now - self._started

    def stop_clock(self) -> None:
        self.seconds()
        self.running = False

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
