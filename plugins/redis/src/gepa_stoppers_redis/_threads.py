"""Lets any event loop wait for redis-py's blocking client. Its async one is for asyncio alone."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import anyio
import anyio.from_thread
import anyio.lowlevel

T = TypeVar("T")


async def in_daemon_thread(function: Callable[[], T]) -> T:
    """Unlike anyio's worker threads, one that is abandoned does not keep the process alive."""
    outcome: Future[T] = Future()
    done, loop = anyio.Event(), anyio.lowlevel.current_token()

    def work() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)
        with contextlib.suppress(RuntimeError):  # The loop has ended, so nobody is waiting.
            anyio.from_thread.run_sync(done.set, token=loop)

    threading.Thread(target=work, name="gepa-stoppers-redis", daemon=True).start()
    await done.wait()
    return outcome.result()
