"""Tasks that work through one batch after another, since starting a task costs more than a row."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from .._tasks import Spawn, is_scope_cancellation


@dataclass
class _Batch:
    rows: deque[int]
    perform: Callable[[int], Awaitable[None]]
    to_call_up: int
    busy: int = 0
    error: BaseException | None = None
    done: anyio.Event | None = None
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Crew:
    def __init__(self, size: int, spawn: Spawn) -> None:
        self._size = size
        self._spawn = spawn
        self._idle: list[anyio.Event] = []
        self._hired = 0

    async def work_through(
        self, rows: deque[int], perform: Callable[[int], Awaitable[None]]
    ) -> None:
        """The caller works too. The first error is raised here, and must end the crew's tasks."""
        self._batch = batch = _Batch(rows, perform, min(self._size, len(rows)) - 1)
        try:
            with batch.scope:
                self._call_up(1)  # It calls up the rest, if this task ever waits.
                await self._work(batch)
                if batch.busy:
                    batch.done = anyio.Event()
                    await batch.done.wait()
        finally:
            if batch.error is not None:
                raise batch.error

    def _call_up(self, most: int) -> None:
        for _ in range(min(most, self._batch.to_call_up)):
            self._batch.to_call_up -= 1
            if self._idle:
                self._idle.pop().set()
            elif self._hired < self._size - 1:  # Or else all are called up already.
                self._hired += 1
                self._spawn(self._serve)

    async def _serve(self) -> None:
        while True:
            if self._batch.rows:
                self._call_up(self._size)
                await self._work(self._batch)
            self._idle.append(wake := anyio.Event())
            await wake.wait()

    async def _work(self, batch: _Batch) -> None:
        batch.busy += 1
        try:
            while batch.rows:
                await batch.perform(batch.rows.popleft())
        except BaseException as error:  # Left in a task, KeyboardInterrupt would crash asyncio.
            if is_scope_cancellation(error):
                raise
            batch.rows.clear()
            batch.error = batch.error or error
            batch.scope.cancel()
        batch.busy -= 1
        if not batch.busy and batch.done is not None:
            batch.done.set()
