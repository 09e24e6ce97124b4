"""Compares the best with the seed on the testset, and says how much of the gain may be noise."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from .._results import Result, StopReason
from .result import HeldOutTest

_Z = statistics.NormalDist().inv_cdf(0.975)
Scores = Mapping[int, float | None]
"""By row, and None for a failure."""


class HeldOut(NamedTuple):
    rows: range = range(0)
    left_out: int = 0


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
    bounds = [0.0] if seed is best else [bound for each in readings for bound in _interval(each)]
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


def _interval(pairs: list[tuple[float, float]]) -> tuple[float, float]:
    """A paired t interval, which is widened as if by one more example that differs.

    With few examples and scores of 0 or 1, the texts often differ on one example or none. The
    plain interval would then be far too narrow, or have no width at all.
    """
    before, differences = [old for old, _ in pairs], [new - old for old, new in pairs]
    count, mean = len(differences), statistics.mean(differences)
    usual = statistics.median_low(differences)
    departures = [abs(each - usual) for each in differences if each != usual]
    scale = abs(usual) or max(before) - min(before) or abs(before[0]) or 1.0
    one_more = statistics.mean(departures) if departures else scale
    spread = math.hypot(one_more, *(each - mean for each in differences))
    margin = _t_quantile(count - 1) * spread / math.sqrt(count * (count - 1))
    return mean - margin, mean + margin


def _t_quantile(degrees: int) -> float:
    """The 97.5th percentile of Student's t. Abramowitz and Stegun, formula 26.7.5."""
    if degrees < 3:  # The series is too far out there.
        return (12.706, 4.303)[degrees - 1]
    z = _Z
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + math.fsum(term / degrees**power for power, term in enumerate(terms, 1))
