"""What a run's facts add up to."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from .._journal.lines import Fact
from .._protocol import NOTHING, UNSTARTED, StopperState, Usage


@dataclass
class Counters:
    """A live run and a reader of its journal both `apply` the same facts, so they agree."""

    boundary: StopperState = UNSTARTED
    """The state at the baseline, or at the end of the last iteration."""
    evaluations: int = 0
    settled: Usage = NOTHING
    reserved: Usage = NOTHING
    priced: bool | None = None
    """Whether the cost is known. None until a cost is reported."""
    seconds: float = 0.0
    """Active time, as of the last fact."""

    def apply(self, fact: Fact) -> None:
        self.seconds = fact.get("t", self.seconds)
        match fact["type"]:
            case "work":
                self.evaluations += fact["evaluations"]
            case "usage":
                self.settled = Usage(0, fact["tokens"], fact["cost"])
                self.reserved = Usage(0, fact["reserved_tokens"], fact["reserved_cost"])
                self.priced = fact["priced"]
            case "baseline" | "iteration":
                self.boundary = read_state(fact["state"])
            case "start":  # A call that was in flight at a kill counts as what it reserved.
                if self.total_cost is None:
                    self.priced = False
                self.settled, self.reserved = self.settled + self.reserved, NOTHING
            case "outage":  # Iterations that failed in an outage do not use up patience.
                stagnation = self.boundary.stagnation_counter - len(fact["iterations"])
                self.boundary = replace(self.boundary, stagnation_counter=max(0, stagnation))

    def state(self, seconds: float, plus: Usage = NOTHING) -> StopperState:
        last = self.boundary
        return StopperState(
            last.iteration,
            last.best_score,
            last.stagnation_counter,
            self.evaluations + plus.evaluations,
            last.candidates_count,
            seconds,
            last.latest_score,
            total_tokens=self.settled.tokens + plus.tokens,
            cost=self.settled.cost + plus.cost,
            deferred=last.deferred,
        )

    def correct_best_score(self, score: float) -> None:
        """For a loop that has scored its best again. Its next boundary puts that on record."""
        self.boundary = replace(self.boundary, best_score=score)

    @property
    def total_cost(self) -> float | None:
        """With what is reserved. None if tokens were used at an unknown price, which is never 0."""
        total = self.settled + self.reserved
        return None if self.priced is False or (not self.priced and total.tokens) else total.cost


def state_as_json(state: StopperState) -> Fact:
    best = state.best_score
    fields = {**vars(state), "best_score": None if best == -math.inf else best}
    if not state.deferred:  # Release 0.1.0 refuses a state with this field.
        del fields["deferred"]
    return fields


def read_state(fields: Fact) -> StopperState:
    best = fields["best_score"]
    return StopperState(**{**fields, "best_score": -math.inf if best is None else best})
