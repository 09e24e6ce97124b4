"""Compares the best with the seed on the testset, and says how much of the gain may be noise."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._results import Result, StopReason
from .interval import Gain, compare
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
