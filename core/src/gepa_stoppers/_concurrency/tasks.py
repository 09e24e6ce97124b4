"""Task groups that raise errors as they are, not wrapped in an ExceptionGroup."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio

T = TypeVar("T")
Spawn = Callable[..., object]


async def awaited(result: Awaitable[T]) -> T:
    return await result


def scope_is_cancelled() -> bool:
    """Whether an anyio or trio scope, rather than a native `task.cancel()`, is cancelling us."""
    return anyio.current_effective_deadline() == -math.inf


@asynccontextmanager
async def background() -> AsyncIterator[Spawn]:
    """Gives a way to start tasks that last as long as the block. Their first error leaves it."""
    errors: list[BaseException] = []
    block, over = anyio.CancelScope(), False
    scopes: set[anyio.CancelScope] = set()

    async def run(function: Callable[..., Awaitable[object]], *args: object) -> None:
        scopes.add(scope := anyio.CancelScope())
        if over:
            scope.cancel()
        try:
            with scope:
                await function(*args)
        except BaseException as error:  # Left in a task, KeyboardInterrupt would crash asyncio.
            if isinstance(error, anyio.get_cancelled_exc_class()) and scope_is_cancelled():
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
        over = True
        for scope in scopes:
            scope.cancel()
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
