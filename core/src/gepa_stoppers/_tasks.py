"""Task groups that raise errors as they are, not wrapped in an ExceptionGroup."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

import anyio

T = TypeVar("T")
Spawn = Callable[..., object]


async def awaited(result: Awaitable[T]) -> T:
    return await result


def scope_is_cancelled() -> bool:
    """Whether an anyio or trio scope, rather than a native `task.cancel()`, is cancelling us."""
    return anyio.current_effective_deadline() == -math.inf


def is_scope_cancellation(error: BaseException) -> bool:
    return isinstance(error, anyio.get_cancelled_exc_class()) and scope_is_cancelled()


@asynccontextmanager
async def background() -> AsyncIterator[Spawn]:
    """Gives a way to start tasks that last as long as the block. Their first error leaves it."""
    errors: list[BaseException] = []
    block, over = anyio.CancelScope(), Trigger()

    async def run(function: Callable[..., Awaitable[object]], *args: object) -> None:
        try:
            with over.guard():
                await function(*args)
        except BaseException as error:  # Left in a task, KeyboardInterrupt would crash asyncio.
            if is_scope_cancellation(error):
                raise
            errors.append(error)
            block.cancel()

    # The tasks are cancelled one by one. Cancelling the group would cancel this task too, which
    # is not undone if an asyncio.TaskGroup in the block left a cancellation behind.
    async with anyio.create_task_group() as group:
        try:
            with block:
                yield lambda *call: group.start_soon(run, *call)
        except BaseException as error:
            errors.append(error)
        over.pull()
    if errors:
        raise errors[0]


async def concurrently(jobs: Sequence[Callable[[], Awaitable[object]]]) -> None:
    """Run the jobs. The first to raise cancels the rest, and its error is raised here."""
    finished = anyio.Semaphore(0)

    async def run(job: Callable[[], Awaitable[object]]) -> None:
        await job()
        finished.release()

    async with background() as spawn:
        for job in jobs:
            spawn(run, job)
        for _ in jobs:
            await finished.acquire()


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
