"""Where an evolution is heading: the estimate before it, and the projection while it runs."""

from __future__ import annotations

import math
from collections.abc import Callable

from gepa_stoppers import Estimate, Run, StopperState

from ._formatting import counted, dollars, duration

_MIN_ITERATIONS = 3


def estimate_rows(estimate: Estimate) -> list[tuple[str, str]]:
    parts = {
        "for the baseline": (estimate.baseline_evaluations,) * 2,
        "an iteration": estimate.iteration_evaluations,
        "for the test": estimate.test_evaluations,
        "in all": estimate.total_evaluations,
    }
    evaluations = [f"{_range(counts)} {part}" for part, counts in parts.items() if counts[1] != 0]
    first = " or ".join(estimate.first_limits)
    if estimate.not_estimated:
        first += f", unless {' or '.join(estimate.not_estimated)} comes sooner"
    rows = [
        ("Evaluations", ", ".join(evaluations)),
        ("Proposals", f"room for {_range(estimate.proposals)}"),
        ("First limit", first),
    ]
    return [*rows, ("Cost", _range(estimate.cost, dollars))] if estimate.cost else rows


def _range(
    bounds: tuple[float, float | None], written: Callable[[float], str] = "{:,}".format
) -> str:
    least, most = bounds
    if most is None:
        return f"{written(least)} or more"
    return " to ".join(dict.fromkeys([written(least), written(most)]))


class Projection:
    """The totals that a run will end with, if each iteration uses the average so far."""

    def __init__(self, run: Run) -> None:
        self.text = ""
        self._run = run
        self._first: StopperState | None = None

    def update(self) -> None:
        """Call it after each iteration. The first includes the baseline, so is not averaged."""
        now = self._run.state
        first = self._first = self._first or now
        if (done := now.iteration - first.iteration) < _MIN_ITERATIONS:
            return
        cost = (now.cost - first.cost) / done
        seconds = (now.elapsed_seconds - first.elapsed_seconds) / done
        left = self._run.remaining()
        rooms = [
            (left.evaluations, (now.total_evaluations - first.total_evaluations) / done),
            (left.tokens, (now.total_tokens - first.total_tokens) / done),
            (left.cost, cost),
            (left.seconds, seconds),
            (self._iterations_left(now), 1),
        ]
        more = min(room / each for room, each in rooms if each > 0)
        if math.isfinite(more):
            totals = [counted(now.iteration + int(more), "iteration")]
            totals += [dollars(now.cost + more * cost)] if cost > 0 else []
            totals.append(duration(now.elapsed_seconds + more * seconds))
            self.text = f"heading for about {', '.join(totals)}"

    def _iterations_left(self, now: StopperState) -> float:
        shares = (each.used for each in self._run.limits if each.name == "max_iterations")
        share = next(filter(None, shares), None)
        return math.inf if share is None else max(0, round(now.iteration / share) - now.iteration)
