"""Hands a tool loop's text to a reader, who may leave at any time.

The loop runs in a task of its own. In an async generator, its cancel scopes and context would
stay open across each `yield`, and take hold of the reader's code.
"""

from __future__ import annotations

import asyncio
import contextvars
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Self

import anyio
import sniffio

from ._results import TextResult


class TextStream:
    """`async for` gives the text as it arrives. Leaving that loop early cancels the run."""

    def __init__(self, run: Callable[[], Coroutine[Any, Any, object]], queue: TextQueue) -> None:
        self._run = run
        self._queue = queue
        self._task: _Task | None = None

    def __aiter__(self) -> AsyncIterator[str]:
        return _Reader(self)

    @property
    def text_stream(self) -> Self:
        """The stream itself, by the name that ai-query and others use."""
        return self

    async def result(self) -> TextResult:
        """Wait for the run to end, passing over any text that is still unread."""
        while await self._read() is not None:
            pass
        assert self._queue.result is not None
        return self._queue.result

    async def aclose(self) -> None:
        """Cancel the run if it is still going, and wait for it to settle its accounts."""
        await self._started().stop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _read(self) -> str | None:
        task = self._started()
        try:
            text = await self._queue.read()
        except BaseException:
            await task.stop()
            raise
        if text is None and task.error is not None:
            raise task.error
        return text

    def _started(self) -> _Task:
        self._task = self._task or _Task(self._run, lambda: self._queue.write(None))
        return self._task


class _Reader:
    """`break` tells an iterator nothing, but does drop the last reference to it."""

    def __init__(self, stream: TextStream) -> None:
        self._stream = stream
        weakref.finalize(self, stream._started().cancel).atexit = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if (text := await self._stream._read()) is None:
            raise StopAsyncIteration
        return text


class _Task:
    """Runs outside the caller's cancel scopes, but in its context, and so within its budgets."""

    def __init__(
        self, job: Callable[[], Coroutine[Any, Any, object]], on_end: Callable[[], None]
    ) -> None:
        self.error: BaseException | None = None
        self._scope = anyio.CancelScope()
        self._ended = anyio.Event()
        self._native: object
        if sniffio.current_async_library() == "trio":
            from trio.lowlevel import spawn_system_task

            context = contextvars.copy_context()
            self._native = spawn_system_task(self._run, job, on_end, context=context)
        else:
            self._native = asyncio.create_task(self._run(job, on_end))

    def cancel(self) -> None:
        if not self._ended.is_set():
            self._scope.cancel()

    async def stop(self) -> None:
        self.cancel()
        with anyio.CancelScope(shield=True):
            await self._ended.wait()

    async def _run(
        self, job: Callable[[], Coroutine[Any, Any, object]], on_end: Callable[[], None]
    ) -> None:
        try:
            with self._scope:
                await job()
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:  # An enclosing run's stop must reach the reader too.
            self.error = error
        finally:
            self._ended.set()
            on_end()


class TextQueue:
    """Text on its way to the reader. Writing never waits, so a slow reader holds no call open."""

    def __init__(self) -> None:
        self.result: TextResult | None = None
        """Set when the run ends, even if it was cancelled."""
        self._items: deque[str | anyio.Event | None] = deque()
        self._arrival: anyio.Event | None = None

    def write(self, item: str | anyio.Event | None) -> None:
        """None ends the text."""
        self._items.append(item)
        if self._arrival is not None:
            self._arrival.set()

    async def drained(self) -> None:
        """Wait until the reader has had everything, and asks for more."""
        self.write(reached := anyio.Event())
        await reached.wait()

    async def read(self) -> str | None:
        while True:
            if not self._items:
                self._arrival = anyio.Event()
                await self._arrival.wait()
            elif self._items[0] is None:
                return None
            elif isinstance(item := self._items.popleft(), anyio.Event):
                item.set()
            else:
                return item
