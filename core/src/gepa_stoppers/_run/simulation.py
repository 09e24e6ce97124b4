"""Puts a series of states to a policy, as a run would, but with no work and no waiting."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from .._policy.tree import NamedStopper, Policy, blaming, resolve
from .._protocol import StopperState
from .._results import Result, StopReason
from .decision import Fired, Stop, decide, with_final_totals
from .ending import result_at
from .stoppers import Lifecycle


class Moment(NamedTuple):
    kind: Literal["boundary", "before_work", "during_work"]
    state: StopperState


class Ending(NamedTuple):
    state: StopperState
    stop: Stop

    def result(self, *, cost_is_known: bool) -> Result:
        stop = with_final_totals(self.stop, self.state)
        return replace(
            result_at(self.state, cost=self.state.cost if cost_is_known else None),
            stop_reason=StopReason.STOPPER_TRIGGERED,
            stopped_by=stop.causes,
            explanation=stop.explanation,
        )


async def simulate(
    policy: Policy, asked: Collection[NamedStopper], moments: Iterable[Moment]
) -> Ending | None:
    """Where the policy ends the series, if it does. Leaves not in `asked` are never touched."""
    lifecycle = Lifecycle(asked)
    with lifecycle.exclusive():
        try:
            lifecycle.set_up()
            await lifecycle.finish_set_up()
            ending = await _first_stop(policy, asked, moments)
        finally:
            lifecycle.clean_up()
            await lifecycle.finish_cleanup()
    lifecycle.report_errors(raising=True)
    return ending


async def _first_stop(
    policy: Policy, asked: Collection[NamedStopper], moments: Iterable[Moment]
) -> Ending | None:
    fired: Fired = {}
    ending = None
    for kind, state in moments:
        now = state.elapsed_seconds
        if ending and now > (deadline := ending.stop.deadline):
            return Ending(replace(ending.state, elapsed_seconds=deadline), ending.stop)
        for leaf in asked:
            if leaf.live or kind == "boundary":
                with blaming(leaf):
                    answer = leaf.stopper(state)
                fired.pop(leaf, None)
                if await resolve(leaf, answer):
                    fired[leaf] = state
        if stop := decide(policy, fired, now, ending.stop if ending else None):
            ending = Ending(state, stop)
            if kind != "during_work" or stop.deadline <= now:
                break
    return ending
