"""Tasks that work through one batch after another, since starting a task costs more than a row."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from .._supervisor.context import gates_left_by
from .._tasks import Spawn

T = TypeVar("T")
_SECONDS_BETWEEN_PAUSES = 0.01


@dataclass(slots=True)
class _Batch:
    rows: deque[int]
    perform: Callable[[int], Awaitable[Any]]
    keep: Callable[[int, Any], None]
    stop: BaseException | None = None
    done: anyio.Event | None = None


class TaskPool:
    _batch: _Batch

    def __init__(self, size: int, spawn: Spawn) -> None:
        self._size = size
        self._spawn = spawn
        self._idle: list[anyio.Event] = []
        self._called = 0
        self._busy = 0
        self._pause_at = 0.0

    async def work_through(
        self,
        rows: deque[int],
        perform: Callable[[int], Awaitable[T]],
        keep: Callable[[int, T], None],
    ) -> None:
        """Call `keep(row, await perform(row))` for each row. The caller's task works too.

        A stop is raised once the other rows have ended. Any other error leaves `spawn`'s block.
        """
        self._batch = batch = _Batch(rows, perform, keep)
        self._call_up(min(1, len(rows) - 1))  # It calls up the rest, if this task ever waits.
        await self._work(batch)
        if self._busy:
            batch.done = anyio.Event()
            await batch.done.wait()
        if batch.stop is not None:
            raise batch.stop

    def _call_up(self, count: int) -> None:
        """Have `count` tasks on their way, as far as there is room beside those at work."""
        while self._called < min(count, self._size - max(1, self._busy)):
            self._called += 1
            if self._idle:
                self._idle.pop().set()
            else:
                self._spawn(self._serve)

    async def _serve(self) -> None:
        while True:
            self._call_up(len(self._batch.rows))
            self._called -= 1
            if self._batch.rows:
                await self._work(self._batch)
            self._idle.append(wake := anyio.Event())
            await wake.wait()

    async def _work(self, batch: _Batch) -> None:
        self._busy += 1
        try:
            while batch.rows:
                row = batch.rows.popleft()
                batch.keep(row, await batch.perform(row))
                if batch.rows and time.monotonic() > self._pause_at:
                    await self._pause()
        except BaseException as error:
            batch.rows.clear()
            if not gates_left_by(error):
                raise
            batch.stop = batch.stop or error
        self._busy -= 1
        if not self._busy and batch.done is not None:
            batch.done.set()

    async def _pause(self) -> None:
        """Rows that never wait would keep Ctrl+C, and every other task, from being heard."""
        missed = self._pause_at
        await anyio.lowlevel.checkpoint()
        if self._pause_at == missed:  # The tasks share one allowance, which the first back renews.
            self._pause_at = time.monotonic() + _SECONDS_BETWEEN_PAUSES
