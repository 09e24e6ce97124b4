from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from .._policy.builder import build_policy
from .._protocol import UNSTARTED, StopperState
from .._rehearsal import Moment, rehearse
from .._results import Result, StopReason
from .._run_sync import run_sync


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
    ending = run_sync(rehearse(tree, tree.leaves, (Moment("boundary", each) for each in states)))
    state, stopped_by = ending or (states[-1] if states else UNSTARTED, ())
    return Result(
        stop_reason=StopReason.STOPPER_TRIGGERED if ending else StopReason.COMPLETED,
        stopped_by=stopped_by,
        explanation="; ".join(map(str, stopped_by)) or "the scores ran out",
        final_score=state.best_score if states else None,
        total_iterations=state.iteration,
        total_evaluations=state.total_evaluations,
        total_tokens=state.total_tokens,
        cost=state.cost,
        elapsed_seconds=state.elapsed_seconds,
    )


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
