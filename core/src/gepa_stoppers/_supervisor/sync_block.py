"""Supervises a plain `with` block from an event loop in a daemon thread."""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

from anyio.from_thread import BlockingPortal

from .._concurrency.runner import complete, on_new_loop
from .._concurrency.threads import context_for_threads, daemon_threads
from .attempt import Attempt
from .plan import Plan
from .sync_run import SyncRun


class SyncBlock:
    """It is closed once, and only while its event loop can still answer.

    A block in a generator that is left half read would otherwise be closed by the garbage
    collector, perhaps as Python shuts down, when daemon threads no longer run.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __enter__(self) -> SyncRun:
        with ExitStack() as stack:
            run_dir = stack.enter_context(self._plan.opened_run_dir())
            portal = stack.enter_context(_loop_in_a_thread())
            attempt = portal.call(Attempt, self._plan, run_dir)
            self._loop = attempt.active.loop
            stack.enter_context(attempt.accounted_for())
            stack.callback(portal.call, attempt.lifecycle.finish_cleanup)
            stack.callback(attempt.lifecycle.clean_up)
            attempt.set_up()
            stack.enter_context(portal.wrap_async_context_manager(attempt.supervised()))
            stack.enter_context(attempt.entered())
            _open[self] = stack.pop_all()
        return SyncRun(attempt.run, portal)

    def __exit__(self, *error: Any) -> bool | None:
        if (stack := _open.pop(self, None)) is None:
            return None
        if self._loop.is_current:  # The garbage collector may run in any thread.
            daemon_threads.submit(stack.__exit__, *error)
            return None
        return stack.__exit__(*error)


_open: dict[SyncBlock, ExitStack] = {}
_inherited: list[ExitStack] = []


@atexit.register
def _close_those_left_open() -> None:
    for block in reversed(list(_open)):
        block.__exit__(GeneratorExit, GeneratorExit(), None)


def _leave_to_the_parent() -> None:
    _inherited.extend(_open.values())  # Dropped, they would clean up after the parent's runs.
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)


@contextmanager
def _loop_in_a_thread() -> Iterator[BlockingPortal]:
    ready: Future[BlockingPortal] = Future()

    async def serve() -> None:
        async with BlockingPortal() as portal:
            ready.set_result(portal)
            await portal.sleep_until_stopped()

    pid, task = os.getpid(), on_new_loop(serve(), context_for_threads())
    ended = daemon_threads.submit(complete, task)
    try:
        yield ready.result()
    finally:
        if os.getpid() == pid:
            ready.result().call(ready.result().stop, True)
            ended.result()
