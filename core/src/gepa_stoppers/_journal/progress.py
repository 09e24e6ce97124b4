"""What the supervisor's facts add up to."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from .._protocol import UNSTARTED, StopperState, Usage
from .._results import Limit
from .lines import Fact


@dataclass
class Progress:
    boundaries: list[StopperState] = field(default_factory=list)
    """The states that boundary stoppers were shown, in order."""
    outages: set[int] = field(default_factory=set)
    """Iterations that failed in an outage. A resumed run does not hold them against itself."""
    stagnation_counter: int = 0
    evaluations: int = 0
    settled: Usage = field(default_factory=Usage)
    reserved: Usage = field(default_factory=Usage)
    priced: bool | None = None
    """Whether the cost is known. None until usage is reported."""
    elapsed_seconds: float = 0.0
    limits: tuple[Limit, ...] = ()
    starts: list[Fact] = field(default_factory=list)
    stop: Fact | None = None
    """How the last attempt ended, unless it was killed or is still going."""

    def apply(self, fact: Fact) -> None:
        self.elapsed_seconds = fact.get("t", self.elapsed_seconds)
        if "limits" in fact:
            self.limits = tuple(Limit(**limit) for limit in fact["limits"])
        match fact["type"]:
            case "start":
                self.starts.append(fact)
                self.stop = None
                self.settled, self.reserved = self.settled + self.reserved, Usage()
            case "work":
                self.evaluations += fact["evaluations"]
            case "usage":
                self.settled = Usage(0, fact["tokens"], fact["cost"])
                self.reserved = Usage(0, fact["reserved_tokens"], fact["reserved_cost"])
                self.priced = fact["priced"]
            case "baseline" | "iteration":
                self.boundaries.append(StopperState(**fact["state"]))
                self.stagnation_counter = self.boundaries[-1].stagnation_counter
            case "outage":
                self.outages.update(fact["iterations"])
                self.stagnation_counter -= len(fact["iterations"])
            case "stop":
                self.stop = fact

    def state(self, *, with_reservations: bool = True) -> StopperState:
        """A call that was in flight at a kill has unknown usage, so it counts as reserved."""
        spent = self.settled + self.reserved if with_reservations else self.settled
        return replace(
            self.boundaries[-1] if self.boundaries else UNSTARTED,
            stagnation_counter=self.stagnation_counter,
            total_evaluations=self.evaluations,
            elapsed_seconds=self.elapsed_seconds,
            total_tokens=spent.tokens,
            cost=spent.cost,
        )


def known_cost(state: StopperState, priced: bool | None) -> float | None:
    """An unknown price is never zero."""
    return None if priced is False or (priced is None and state.total_tokens) else state.cost
