"""The way in: checks a loop's policy and observers, then supervises its block."""

from __future__ import annotations

import atexit
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import anyio
from anyio.from_thread import BlockingPortal

from .._concurrency.runner import complete, on_new_loop
from .._concurrency.threads import context_for_threads, daemon_threads
from .._protocol import Need
from .._results import Result
from .attempt import Attempt
from .context import refuse_to_block_a_run
from .handle import AsyncRun, SyncRun
from .plan import Plan, make_plan
from .resume import RunDir
from .setup import CallUnit


class Supervisor(anyio.AsyncContextManagerMixin, anyio.ContextManagerMixin):
    """Governs any loop with a policy, as `async with` or as plain `with`.

    A stop leaves the block, as a cancel scope does. Afterwards `run.result` says why. Stoppers
    that the policy names are made anew for each entry.

    With a `run_dir`, a later attempt carries on with this one's counters and `once` results.
    `depends_on` names what those results depend on, and an attempt that changes it is refused.

    `supplies` is what the loop can show its stoppers: by default scores, tokens and cost, and where
    calls are counted, the tool calls in them. `kind` names the loop to hooks and in errors.
    `summarize` turns the result into the loop's own subclass, which `run.result`, `on_run_end` and
    `EvolutionError.partial_result` then hold.

    `labels` go on the records of its model calls. With `counts_calls_as="evaluation"`, a call that
    is inside no piece of work counts as one. With `"iteration"`, every call is an evaluation and
    an iteration. With None, the loop does its own counting.

    `has_last_work` is for a block that calls `run.with_last_work`, and nothing else.
    """

    def __init__(
        self,
        policy: object = None,
        *,
        run_dir: str | os.PathLike[str] | RunDir | None = None,
        depends_on: Mapping[str, object] | None = None,
        observers: object = None,
        plugins: Iterable[object] = (),
        supplies: Collection[Need] | None = None,
        kind: str = "loop",
        summarize: Callable[[Result], Result] = lambda result: result,
        labels: Mapping[str, str] | None = None,
        counts_calls_as: CallUnit = "evaluation",
        has_last_work: bool = False,
    ) -> None:
        plugins = [plugins] if isinstance(plugins, str) else list(plugins)
        self._make_plan = partial(
            make_plan,
            *(policy, observers, plugins, supplies, kind, summarize, run_dir, depends_on),
            labels=labels,
            counts_calls_as=counts_calls_as,
            has_last_work=has_last_work,
        )

    def plan(self) -> Plan:
        """Make every check that entering it would. Nothing is set up, spent or written."""
        return self._make_plan()

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[AsyncRun]:
        plan = self._make_plan()
        with (
            plan.opened_run_dir() as run_dir,
            (attempt := Attempt(plan, run_dir)).accounted_for(),
        ):
            try:
                attempt.set_up()
                async with attempt.supervised():
                    with attempt.entered(), attempt.cutoff.guard():
                        yield attempt.handle
            finally:
                attempt.lifecycle.clean_up()
                await attempt.lifecycle.finish_cleanup()

    @contextmanager
    def __contextmanager__(self) -> Iterator[SyncRun]:
        refuse_to_block_a_run("`with Supervisor(...)`")
        with SyncBlock(self._make_plan()) as run:
            yield run


class SyncBlock:
    """Supervises a plain `with` block from an event loop in a daemon thread.

    It is closed once, and only while that loop can still answer. A block in a generator that is
    left half read would otherwise be closed by the garbage collector, perhaps as Python shuts
    down, when daemon threads no longer run.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __enter__(self) -> SyncRun:
        with ExitStack() as stack:
            run_dir = stack.enter_context(self._plan.opened_run_dir())
            portal = stack.enter_context(_loop_in_a_thread())
            attempt = portal.call(Attempt, self._plan, run_dir)
            self._loop = attempt.run.loop
            stack.enter_context(attempt.accounted_for())
            stack.callback(portal.call, attempt.lifecycle.finish_cleanup)
            stack.callback(attempt.lifecycle.clean_up)
            attempt.set_up()
            stack.enter_context(portal.wrap_async_context_manager(attempt.supervised()))
            stack.enter_context(attempt.entered())
            _open[self] = stack.pop_all()
        return SyncRun(attempt.handle, portal)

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
