"""Cancels blocks of users' code where they stand, and still lets them clean up."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
import sniffio

from .calls import CLEANUP_SECONDS
from .tasks import scope_is_cancelled


class Cutoff:
    """Cancels the blocks that it guards, and then raises `error()` from each.

    Use it on one event loop.
    """

    def __init__(self, error: Callable[[], BaseException]) -> None:
        self._error = error
        self._is_cut = False
        self._blocks: dict[object, _Block] = {}

    def cut(self, *, spare_cancelled: bool = False) -> None:
        """With `spare_cancelled`, a task that is already being cancelled is left to clean up."""
        self._is_cut = True
        for block in list(self._blocks.values()):
            block.cancel(spare_cancelled)

    @contextmanager
    def guard(self) -> Iterator[None]:
        task = _current_task()
        if task in self._blocks:  # A task's outermost block covers those inside it.
            yield
            return
        block = self._blocks[task] = _Block(task)
        if self._is_cut:
            block.cancel(spare_cancelled=False)
        try:
            with block.scope, block.barrier:
                yield
        except anyio.get_cancelled_exc_class():
            # The scope absorbs neither `_insist`'s cancellation nor, before Python 3.13, its own
            # in a task that has seen an asyncio.TaskGroup fail.
            if not block.scope.cancel_called or scope_is_cancelled():
                raise
        else:
            if not block.scope.cancelled_caught:
                return
        finally:
            self._blocks.pop(task).close()
        raise self._error()


class _Block:
    """A cancel scope that suits asyncio code too.

    anyio cancels a task again at every await, which trio code expects, but which makes asyncio
    code skip the awaits in its `finally` blocks. So once the cancellation is delivered, the
    barrier holds back the repeats. If the block has not ended `CLEANUP_SECONDS` later, it gets
    asyncio's own cancellation, which also ends a wait in `anyio.to_thread`.
    """

    def __init__(self, task: object) -> None:
        self.scope, self.barrier = anyio.CancelScope(), anyio.CancelScope()
        self._task = task if isinstance(task, asyncio.Task) else None
        self._cancellations_at_entry = self._task.cancelling() if self._task else 0
        self._timer: asyncio.TimerHandle | None = None
        self._insisted = False

    def cancel(self, spare_cancelled: bool) -> None:
        if (task := self._task) is None:
            self.scope.cancel()
        elif self._timer is None:
            self._timer = task.get_loop().call_later(CLEANUP_SECONDS, self._insist, task)
            before = task.cancelling()
            if not (spare_cancelled and before > self._cancellations_at_entry):
                self.scope.cancel()
                self.barrier.shield = task.cancelling() > before

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._task is not None and self._insisted:
            self._task.uncancel()

    def _insist(self, task: asyncio.Task[object]) -> None:
        self._insisted = task.cancel()
        self.barrier.shield = False
        self.scope.cancel()


def _current_task() -> object:
    on_asyncio = sniffio.current_async_library() == "asyncio"
    return asyncio.current_task() if on_asyncio else anyio.get_current_task().id
