"""Task groups that raise errors as they are, not wrapped in an ExceptionGroup."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import anyio

Spawn = Callable[..., object]


def scope_is_cancelled() -> bool:
    """Whether an anyio or trio scope, rather than a native `task.cancel()`, is cancelling us."""
    return anyio.current_effective_deadline() == -math.inf


def is_scope_cancellation(error: BaseException) -> bool:
    return isinstance(error, anyio.get_cancelled_exc_class()) and scope_is_cancelled()


async def concurrently(jobs: Sequence[Callable[[], Awaitable[object]]]) -> None:
    """Run the jobs. The first to raise cancels the rest, and its error is raised here."""
    errors: list[BaseException] = []

    async def run(job: Callable[[], Awaitable[object]]) -> None:
        try:
            await job()
        except BaseException as error:  # Left in a task, KeyboardInterrupt would crash asyncio.
            if is_scope_cancellation(error):
                raise
            errors.append(error)
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for job in jobs:
            group.start_soon(run, job)
    if errors:
        raise errors[0]


@asynccontextmanager
async def background() -> AsyncIterator[Spawn]:
    """Gives a way to start tasks, which must not raise, that last as long as the block."""
    error, over = None, Trigger()

    async def run(function: Callable[..., Awaitable[object]], *args: object) -> None:
        with over.guard():
            await function(*args)

    # The tasks are cancelled one by one. Cancelling the group would cancel this task too, which
    # is not undone if an asyncio.TaskGroup in the block left a cancellation behind.
    async with anyio.create_task_group() as group:
        try:
            yield lambda *call: group.start_soon(run, *call)
        except BaseException as caught:
            error = caught
        over.pull()
    if error is not None:
        raise error


class Trigger:
    """Cancels the blocks that it guards, present and future, when it is pulled."""

    def __init__(self) -> None:
        self.pulled = False
        self._scopes: set[anyio.CancelScope] = set()

    def pull(self) -> None:
        self.pulled = True
        for scope in list(self._scopes):
            scope.cancel()

    @contextmanager
    def guard(self) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            if self.pulled:
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield scope
            finally:
                self._scopes.discard(scope)
