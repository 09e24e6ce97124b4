"""Compares the best with the seed on the testset, and says how much of the gain may be noise."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from typing import NamedTuple

from .._results import Result, StopReason
from .interval import compare
from .result import HeldOutTest

Scores = Mapping[int, float | None]
"""By row, and None for a failure."""


class HeldOut(NamedTuple):
    rows: range = range(0)
    left_out: int = 0
    perfect_score: float | None = None


def conclude_test(
    held_out: HeldOut, seed: Scores, best: Scores, failure_score: float, result: Result
) -> tuple[HeldOutTest | None, str | None]:
    """The test, or why there is none. If the seed is the best, their scores are one mapping."""
    if not held_out.rows:
        return None, None
    if result.interrupted or result.stop_reason in (StopReason.CANCELLED, StopReason.ERROR):
        return None, "the run has not finished"
    pairs = [(seed[row], best[row]) for row in held_out.rows if row in seed and row in best]
    clean = [(old, new) for old, new in pairs if old is not None and new is not None]
    if len(pairs) < 2:
        return None, "the run ended first. Running it again makes the test, if its limits allow"
    if len(clean) < 2:
        return None, "its evaluations failed. Running again tries them again"

    def filled(score: float | None) -> float:
        return failure_score if score is None else score

    # A failure may be the text's fault or an outage, so the interval allows for either.
    readings = [[(filled(old), filled(new)) for old, new in pairs], clean]
    gains = (
        compare([old for old, _ in each], [new for _, new in each], held_out.perfect_score)
        for each in readings
    )
    bounds = [0.0] if seed is best else [bound for each in gains for bound in each]
    before, after = (statistics.mean(scores) for scores in zip(*readings[0], strict=True))
    test = HeldOutTest(
        seed_score=before,
        best_score=after,
        gain=after - before,
        low=min(bounds),
        high=max(bounds),
        examples=len(pairs),
        failed=len(pairs) - len(clean),
        unfinished=len(held_out.rows) - len(pairs),
        left_out=held_out.left_out,
    )
    return test, None
