"""What a journal says about the attempts so far."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from .._journal.lines import Fact
from .._protocol import StopperState
from .._results import Limit
from .counters import Counters
from .views import read_view


@dataclass
class Past:
    """A fold over the facts that every kind of loop writes. Large values stay on disk."""

    counters: Counters = field(default_factory=Counters)
    header: Fact = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    """Of what the kept results depend on."""
    has_results: bool = False
    results: dict[str, int] = field(default_factory=dict)
    """For each key of `once`, the offset of its result."""
    boundaries: list[StopperState] = field(default_factory=list)
    """The states that boundary stoppers were shown, in order."""
    closing: int = 0
    """How many of the last `boundaries` came after a boundary stopper had stopped the run."""
    outages: set[int] = field(default_factory=set)
    """Iterations that failed in an outage. A resumed run does not hold them against itself."""
    limits: tuple[Limit, ...] = ()
    limits_at: float = 0.0
    """The active time at which they stood there."""
    starts: list[Fact] = field(default_factory=list)
    stop: Fact | None = None
    """How the last attempt ended, unless it was killed or is still going."""

    @property
    def kind(self) -> str:
        return str(self.header["kind"])

    def apply(self, fact: Fact, offset: int) -> None:
        self.counters.apply(fact)
        if "limits" in fact:
            self.limits, self.limits_at = _read_limits(fact), fact["t"]
        match fact["type"]:
            case "header":
                self.header = fact
            case "depends_on":
                self.digests = fact["digests"]
            case "start":
                self.starts.append(fact)
                self.stop = None
            case "result":
                self.results[fact["key"]] = offset
                self.has_results = True
            case "forgotten":
                self.results.pop(fact["key"], None)
            case "evaluated" if fact["score"] is not None:
                self.has_results = True
            case "baseline" | "iteration":
                state = self.counters.boundary
                self.boundaries.append(read_view(state, fact["view"]) if "view" in fact else state)
                self.closing = self.closing + 1 if "closing" in fact else 0
                self.has_results = True
            case "outage":
                self.outages.update(fact["iterations"])
            case "stop":
                self.stop = fact

    def correct_best_score(self, score: float) -> None:
        """For a loop that has scored its candidates again, under new settings."""
        self.counters.correct_best_score(score)
        self.boundaries[-1] = replace(self.boundaries[-1], best_score=score)


def limits_as_json(limits: tuple[Limit, ...]) -> Fact:
    return {"limits": [vars(each) for each in limits]}


def _read_limits(fact: Fact) -> tuple[Limit, ...]:
    only_with = iter(fact.get("only_with", ()))  # Before version 4, it was a list of its own.
    return tuple(Limit(**{"only_with": next(only_with, "")} | each) for each in fact["limits"])
