from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from .._policy.builder import build_policy
from .._protocol import UNSTARTED, StopperState
from .._results import Result
from .._run_sync import run_sync
from .._supervisor.ending import result_at
from .._supervisor.simulation import Moment, simulate


def make_state(**fields: Any) -> StopperState:
    """The state of a run that has done nothing, but for the fields given."""
    return replace(UNSTARTED, **fields)


def drive(
    policy: object,
    scores: Iterable[float],
    *,
    seconds: float = 1.0,
    evaluations: int = 1,
    tokens: int = 0,
    cost: float = 0.0,
    plugins: Iterable[object] = (),
) -> Result:
    """Take a stopper or a policy through a series of scores, with no work and no waiting.

    The first score is the baseline, and each later one is an iteration. Every score takes the
    given `seconds` of a fake clock, and spends the given amounts.
    """
    tree = build_policy(policy, plugins=plugins)
    states = list(series(scores, seconds, evaluations, tokens, cost))
    ending = run_sync(simulate(tree, tree.leaves, (Moment("boundary", each) for each in states)))
    if ending is not None:
        return ending.result(cost_is_known=True)
    state = states[-1] if states else UNSTARTED
    return replace(result_at(state, cost=state.cost), explanation="the scores ran out")


def series(
    scores: Iterable[float], seconds: float, evaluations: int, tokens: int, cost: float
) -> Iterator[StopperState]:
    best, last_gain = -math.inf, 0
    for iteration, score in enumerate(scores):
        if score > best:
            best, last_gain = score, iteration
        steps = iteration + 1
        yield StopperState(
            iteration,
            best,
            iteration - last_gain,
            steps * evaluations,
            steps,
            steps * seconds,
            score if iteration else None,
            total_tokens=steps * tokens,
            cost=steps * cost,
        )
