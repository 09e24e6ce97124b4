"""An asyncio event loop whose end never waits for work that a stop abandoned."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

from .calls import abandoned
from .threads import daemon_threads

T = TypeVar("T")


def on_new_loop(coroutine: Coroutine[Any, Any, T], context: Context) -> asyncio.Task[T]:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(daemon_threads)  # A hung `asyncio.to_thread` must not hold us up.
    return loop.create_task(coroutine, context=context)


def complete(task: asyncio.Task[T]) -> T:
    """Run the task's loop until the task is done, and close it, much as `asyncio.run` does."""
    loop = task.get_loop()
    try:
        return loop.run_until_complete(task)
    finally:
        try:
            others = asyncio.all_tasks(loop) - abandoned
            for other in others:
                other.cancel()
            if others:
                loop.run_until_complete(asyncio.wait(others))
            loop.run_until_complete(loop.shutdown_asyncgens())
        finally:
            loop.close()
