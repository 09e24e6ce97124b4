"""Compares the best with the seed on the testset, and says how much of the gain may be noise."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from .._results import Result, StopReason
from .result import HeldOutTest

_Z = statistics.NormalDist().inv_cdf(0.975)


class HeldOut(NamedTuple):
    rows: range = range(0)
    left_out: int = 0


def conclude_test(
    held_out: HeldOut, seed: Mapping[int, float], best: Mapping[int, float], result: Result
) -> tuple[HeldOutTest | None, str | None]:
    """The test, or why there is none. Scores are by row, and one mapping if the seed is best."""
    if not held_out.rows:
        return None, None
    if result.interrupted or result.stop_reason in (StopReason.CANCELLED, StopReason.ERROR):
        return None, "the run has not finished"
    rows = [row for row in held_out.rows if row in seed and row in best]
    if len(rows) < 2:
        return None, "the run ended before two examples were scored for both the seed and the best"
    before, after = [seed[row] for row in rows], [best[row] for row in rows]
    gain = statistics.mean(after) - statistics.mean(before)
    margin = 0.0 if seed is best else _margin(before, after)
    test = HeldOutTest(
        seed_score=statistics.mean(before),
        best_score=statistics.mean(after),
        gain=gain,
        low=gain - margin,
        high=gain + margin,
        examples=len(rows),
        unfinished=len(held_out.rows) - len(rows),
        left_out=held_out.left_out,
    )
    return test, None


def _margin(before: list[float], after: list[float]) -> float:
    """Half of a paired t interval, which is widened as if by one more example that differs.

    With few examples and scores of 0 or 1, the texts often differ on one example or none. The
    plain interval would then be far too narrow, or have no width at all.
    """
    differences = [new - old for old, new in zip(before, after, strict=True)]
    count, mean = len(differences), statistics.mean(differences)
    usual = statistics.median_low(differences)
    departures = [abs(each - usual) for each in differences if each != usual]
    scale = abs(usual) or max(before) - min(before) or abs(before[0]) or 1.0
    one_more = statistics.mean(departures) if departures else scale
    spread = math.hypot(one_more, *(each - mean for each in differences))
    return _t_quantile(count - 1) * spread / math.sqrt(count * (count - 1))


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
