"""Threads that work through a batch by themselves, since waking one costs more than a row."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from anyio.lowlevel import checkpoint_if_cancelled

from .._supervisor.context import gates_left_by
from .._threads import Latch, context_for_threads, start

T = TypeVar("T")


class ThreadBatch(Generic[T]):
    """Calls `keep(row, perform(row, call_up))` for each row, and `keep` never twice at once.

    `perform` calls `call_up()` once its row is admitted. Threads that were woken all together
    would only queue for the gate and the interpreter, which takes longer than waking them in turn.
    """

    def __init__(
        self,
        rows: deque[int],
        perform: Callable[[int, Callable[[], None]], T],
        keep: Callable[[int, T], None],
    ) -> None:
        self._rows = rows
        self._perform = perform
        self._keep = keep
        self._context = context_for_threads()
        self._lock = threading.Lock()
        self._done = Latch()
        self._room = 1
        self._busy = 0
        self._over = False
        self._error: BaseException | None = None

    async def run(self, threads: int, *, quick: bool) -> None:
        """A stop is raised once the other rows have ended, and any other error at once."""
        try:
            if quick:  # Then one thread is likely to be done before a second is awake.
                self._call_up()
            if not (quick and self._done.wait_in_place()):
                self._room = threads
                self._call_up()
                await self._done.wait()
        finally:
            with self._lock:
                self._end()
        if self._error is not None:
            await checkpoint_if_cancelled()  # A cancellation may be what a thread took for a stop.
            raise self._error

    def _call_up(self) -> None:
        with self._lock:
            if self._busy < self._room and self._rows:
                start(self._work, self._retire)
                self._busy += 1

    def _work(self) -> None:
        while (row := self._next_row()) is not None:
            result = self._context.copy().run(self._perform, row, self._call_up)
            with self._lock:
                if not self._over:  # Or else this thread was abandoned.
                    self._keep(row, result)

    def _next_row(self) -> int | None:
        try:
            return self._rows.popleft()
        except IndexError:
            return None

    def _retire(self, _: None, error: BaseException | None) -> None:
        with self._lock:
            self._busy -= 1
            if gates_left_by(error):
                self._error = self._error or error
                self._rows.clear()
            elif error is not None:
                self._error = error
                self._end()
            if not self._busy:
                self._end()

    def _end(self) -> None:
        if not self._over:
            self._over = True
            self._rows.clear()
            self._done.open()
