"""Lets a loop stop short of its limits, and do some last work with what is left."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from .._policy.tree import verdict
from .._protocol import Usage
from .._results import StopReason
from .active import Phase
from .attempt import Attempt
from .context import Stopped, runs_left_by
from .plan import Plan
from .run import Run
from .run_dir import OpenRunDir
from .supervisor import Supervisor


def leave_unless_room(run: Run, usage: Usage, note: str) -> None:
    """Stop as if work of this size had been refused. If it would fit, nothing is counted."""
    *enclosing, own = run._admissions
    if verdict(own.run.policy, fired := own.would_refuse(usage)):
        own.stop_short(fired, note)
        raise Stopped(own.run)
    for outer in enclosing if usage.tokens or usage.cost else ():
        fired = outer.would_refuse(replace(usage, evaluations=0))
        if (found := verdict(outer.run.policy, fired)) and found.limits_spend:
            own.run.end(partial(outer.stop_short, fired, note))
            raise Stopped(own.run if own.run.postponed else outer.run)


def finish_before_last_work(run: Run, reason: StopReason, explanation: str) -> None:
    """As `run.finish`, but the loop's last work, if it has any, is still done."""
    run._active.end(partial(run._active.finish, reason, explanation))


class SupervisorOfLastWork(Supervisor):
    """For a block that calls `with_last_work`, and nothing else."""

    def _attempt(self, plan: Plan, run_dir: OpenRunDir | None) -> Attempt:
        attempt = super()._attempt(plan, run_dir)
        attempt.active.postponed = []
        return attempt


async def with_last_work(
    run: Run, loop: Callable[[], Awaitable[None]], last: Callable[[], Awaitable[None]]
) -> None:
    """Run `loop` to its end, and then `last` before the run stops.

    A boundary stopper, a loop's own limit and work that would not fit each end only `loop`. Live
    stoppers hold throughout, so `last` is ordinary work that passes no limit.
    """
    active = run._active
    try:
        await loop()
    except Stopped as stop:
        if runs_left_by(stop) != [active] or active.phase > Phase.RUNNING:
            raise
    with active.lock:
        endings, active.postponed = active.postponed or [], None
    await last()
    for ending in endings:
        ending()
    if not active.is_ending:  # So it was the limit of a run around this one.
        raise Stopped(next(each.run for each in run._admissions if each.run.is_ending))
