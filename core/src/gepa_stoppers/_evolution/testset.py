"""Compares the best with the seed on the testset, and says how much of the gain may be noise."""

from __future__ import annotations

import math
import statistics
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._errors import ConfigurationError
from .._results import Result, StopReason
from .result import HeldOutTest

Scores = Mapping[int, float | None]
"""By row, and None for a failure."""


class HeldOut(NamedTuple):
    rows: range = range(0)
    left_out: int = 0
    perfect_score: float | None = None
    inputs: Sequence[int] = ()
    """For each row, a number that it shares with those that have the same input."""


def conclude_test(
    held_out: HeldOut, seed: Scores, best: Scores, failure_score: float, result: Result
) -> tuple[HeldOutTest | None, str | None]:
    """The test, or why there is none. If the seed is the best, their scores are one mapping."""
    if not held_out.rows:
        return None, None
    if result.interrupted or result.stop_reason in (StopReason.CANCELLED, StopReason.ERROR):
        return None, "the run has not finished"
    inputs = dict(zip(held_out.rows, held_out.inputs, strict=True))
    pairs = [row for row in held_out.rows if row in seed and row in best]
    clean = [row for row in pairs if seed[row] is not None and best[row] is not None]
    if len(pairs) < 2:
        return None, "the run ended first. Running it again makes the test, if its limits allow"
    if len(clean) < 2:
        return None, "its evaluations failed. Running again tries them again"

    def mean(scores: Scores, rows: list[int]) -> float:
        found = (scores[row] for row in rows)
        return statistics.mean(failure_score if each is None else each for each in found)

    def gain(rows: list[int]) -> Gain:
        """Examples with the same input are one piece of evidence."""
        twins: dict[int, list[int]] = {}
        for row in rows:
            twins.setdefault(inputs[row], []).append(row)
        old, new = ([mean(scores, each) for each in twins.values()] for scores in (seed, best))
        return compare(old, new, held_out.perfect_score)

    before, after = mean(seed, pairs), mean(best, pairs)
    # A failure may be the text's fault or an outage, so the interval allows for either.
    bounds = [0.0] if seed is best else [after - before, *gain(pairs), *gain(clean)]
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


_Z = statistics.NormalDist().inv_cdf(0.975)
_FEWEST_WINS = 6
"""Five wins and no loss come up by chance once in 32 times, which is more than the 2.5% allowed."""


class Gain(NamedTuple):
    """The mean difference in score, and a 95% interval for it."""

    gain: float
    low: float
    high: float


def compare(
    before: Sequence[float], after: Sequence[float], perfect_score: float | None = None
) -> Gain:
    """The gain of `after` over `before`, which are two texts' scores on the same examples.

    The interval allows for examples that the sample has missed, on which a text falls from the
    highest score that was seen to the bottom of the scale, or rises from the lowest to the top.
    The scale is taken to run from 0, or the lowest score, to `perfect_score`.
    """
    if not before or len(before) != len(after):
        raise ConfigurationError("compare: give two lists of scores, for the same examples")
    scores = [*before, *after]
    floor, ceiling = -_ceiling([-each for each in scores]), _ceiling(scores)
    if perfect_score is not None and perfect_score >= max(scores):
        ceiling = perfect_score
    if floor == ceiling:
        floor, ceiling = (-1, 0) if perfect_score == 0 else (0, 1)
    unit = max(-floor, ceiling)  # In this unit no difference can overflow.
    differences = [new / unit - old / unit for old, new in zip(before, after, strict=True)]
    fall = max(scores) / unit - floor / unit
    rise = ceiling / unit - min(scores) / unit
    low = _lower_bound(differences, -(fall or rise))
    high = -_lower_bound([-each for each in differences], -(rise or fall))
    gain = statistics.mean(after) - statistics.mean(before)
    return Gain(gain, min(gain, low * unit), max(gain, high * unit))


def _ceiling(scores: list[float]) -> float:
    """A guess. A top score that was reached only once is no sign that none is higher."""
    top = max(0, *scores)
    if scores.count(top) != 1:
        return top
    return min(2 * top, 1 if top <= 1 else sys.float_info.max)


def _lower_bound(differences: list[float], worst: float) -> float:
    """The lowest mean that a score test does not reject. For scores of 0 or 1, it is Tango's.

    The test takes its variance from the likeliest distribution that has the mean in question, and
    that distribution may give weight to `worst` though no example showed it. So the bound holds
    where a t interval does not: when the differences are few, skewed or nearly all the same.
    """
    count, mean = len(differences), statistics.fmean(differences)

    def is_rejected(candidate: float) -> bool:
        # The statistic is `count * (mean - candidate)` times the Lagrange multiplier of that
        # distribution. It is enough to know if the multiplier passes this critical one.
        critical = _Z**2 / (count * (mean - candidate))
        if critical * (candidate - worst) >= 1:
            return False
        gaps = (each - candidate for each in differences)
        return math.fsum(gap / (1 + critical * gap) for gap in gaps) > 0

    low, high = worst, mean
    while high - low > 1e-12:
        middle = (low + high) / 2
        low, high = (middle, high) if is_rejected(middle) else (low, middle)
    return low if sum(each > 0 for each in differences) >= _FEWEST_WINS else min(low, 0.0)
