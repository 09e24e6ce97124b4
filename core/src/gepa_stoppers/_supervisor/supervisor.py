"""The way in: checks a loop's policy and observers, then supervises its block."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import anyio

from .._protocol import Need
from .._results import Result
from .attempt import Attempt
from .context import refuse_to_block_a_run
from .plan import Plan, make_plan
from .run import AsyncRun
from .run_dir import RunDir
from .state import CallUnit
from .sync_block import SyncBlock
from .sync_run import SyncRun


class Supervisor(anyio.AsyncContextManagerMixin, anyio.ContextManagerMixin):
    """Governs any loop with a policy, as `async with` or as plain `with`.

    A stop leaves the block, as a cancel scope does. Afterwards `run.result` says why.

    With a `run_dir`, a later attempt carries on with this one's counters and `once` results.
    `depends_on` names what those results depend on, and an attempt that changes it is refused.

    `supplies` is what the loop can show its stoppers: by default scores, tokens and cost, and under
    a meter the tool calls in its traffic. `kind` names the loop to hooks and in errors. `summarize`
    turns the result into the loop's own subclass, which `run.result`, `on_run_end` and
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
                        yield attempt.run
            finally:
                attempt.lifecycle.clean_up()
                await attempt.lifecycle.finish_cleanup()

    @contextmanager
    def __contextmanager__(self) -> Iterator[SyncRun]:
        refuse_to_block_a_run("`with Supervisor(...)`")
        with SyncBlock(self._make_plan()) as run:
            yield run
