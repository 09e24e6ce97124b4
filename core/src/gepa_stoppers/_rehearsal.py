"""Puts a series of states to a policy, as a run would, but with no work and no waiting."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from ._policy.tree import NamedStopper, Policy, blaming, resolve, verdict
from ._protocol import StopperState
from ._results import StopCause
from ._supervisor.roster import Roster


class Moment(NamedTuple):
    kind: Literal["boundary", "before_work", "during_work"]
    state: StopperState


class Ending(NamedTuple):
    state: StopperState
    stopped_by: tuple[StopCause, ...]


async def rehearse(
    policy: Policy, asked: Collection[NamedStopper], moments: Iterable[Moment]
) -> Ending | None:
    """Where the policy ends the series, if it does. Leaves not in `asked` are never touched."""
    roster = Roster(Policy("any", tuple(asked)))
    with roster.exclusive():
        try:
            roster.set_up()
            await roster.finish_set_up()
            ending = await _first_stop(policy, asked, moments)
        finally:
            roster.clean_up()
            await roster.finish_cleanup()
    roster.report_errors(raising=True)
    return ending


async def _first_stop(
    policy: Policy, asked: Collection[NamedStopper], moments: Iterable[Moment]
) -> Ending | None:
    fired: set[NamedStopper] = set()
    reasons: dict[NamedStopper, str] = {}
    deadline, ending = math.inf, None
    for kind, state in moments:
        if ending and state.elapsed_seconds > deadline:
            return ending._replace(state=replace(ending.state, elapsed_seconds=deadline))
        for leaf in asked:
            if leaf.live or kind == "boundary":
                with blaming(leaf):
                    answer = leaf.stopper(state)
                (fired.add if await resolve(leaf, answer) else fired.discard)(leaf)
        if (fired or reasons) and (found := verdict(policy, fired | reasons.keys())):
            for leaf in found.leaves:
                if leaf not in reasons:
                    reasons[leaf] = leaf.explain(state) or "returned True"
            deadline = min(deadline, state.elapsed_seconds + found.grace)
            ending = Ending(
                state, tuple(StopCause(leaf.name, why) for leaf, why in reasons.items())
            )
            if kind != "during_work" or found.grace == 0:
                break
    return ending
