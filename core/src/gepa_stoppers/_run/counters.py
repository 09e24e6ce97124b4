"""What a run's facts add up to, with the calls in flight, which count even if they are lost."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from typing import NamedTuple

from .._calls import CallRecord
from .._journal.lines import Fact
from .._protocol import NOTHING, UNSTARTED, StopperState, Usage

TOKENS_PER_SECOND = 200
"""How fast a model is taken to have written a reply that never arrived."""


@dataclass
class Counters:
    """A live run and a reader of its journal both `apply` the same facts, so they agree."""

    boundary: StopperState = UNSTARTED
    """The state at the baseline, or at the end of the last iteration."""
    evaluations: int = 0
    settled: Usage = NOTHING
    estimated_cost: float = 0.0
    """The part of `settled` that nobody reported."""
    reserved: Usage = NOTHING
    """By work other than calls."""
    calls: dict[int, Fact] = field(default_factory=dict)
    """The `sent` facts of the calls in flight."""
    calls_reserved_cost: float = 0.0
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
                self.estimated_cost = fact.get("estimated_cost", self.estimated_cost)
                self.priced = fact["priced"]
                if "call" in fact:
                    self._end_call(fact["id"])
            case "sent":
                self.calls[fact["id"]] = fact
                self.calls_reserved_cost += fact["most_cost"] or 0.0
            case "unsent":
                self._end_call(fact["id"])
            case "baseline" | "iteration":
                self.boundary = read_state(fact["state"])
            case "start":
                self._spend_reserved()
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
            estimated_cost=self.estimated_cost,
            reserved_cost=self.reserved.cost + self.calls_reserved_cost,
        )

    def open_call(self, call_id: int) -> OpenCall:
        return read_sent(self.calls[call_id])

    def lost_calls(self) -> dict[int, CallRecord]:
        """What the calls in flight count as if the last fact was the process's last."""
        return {each: self.open_call(each).lost(self.seconds) for each in self.calls}

    def at_the_end(self) -> Counters:
        """A copy in which all that was in flight counts as spent, as it does after a kill."""
        ended = replace(self, calls={}, calls_reserved_cost=0.0)
        for record in self.lost_calls().values():
            ended.settled += record.usage
            ended.estimated_cost += record.cost or 0.0
            ended.priced = ended.priced is not False and record.cost is not None
        ended._spend_reserved()
        return ended

    def correct_best_score(self, score: float) -> None:
        """For a loop that has scored its best again. Its next boundary puts that on record."""
        self.boundary = replace(self.boundary, best_score=score)

    @property
    def total_cost(self) -> float | None:
        """None if tokens were used at an unknown price, which is never 0."""
        is_unknown = self.priced is False or (not self.priced and self.settled.tokens)
        return None if is_unknown else self.settled.cost

    def _end_call(self, call_id: int | None) -> None:
        if call_id is not None:
            self.calls_reserved_cost -= self.calls.pop(call_id)["most_cost"] or 0.0
        if not self.calls:  # Rounding errors must not leave a reservation that nobody holds.
            self.calls_reserved_cost = 0.0

    def _spend_reserved(self) -> None:
        """Work that was in flight at a kill counts as what it reserved."""
        self.settled, self.estimated_cost = (
            self.settled + self.reserved,
            self.estimated_cost + self.reserved.cost,
        )
        self.reserved = NOTHING
        if self.total_cost is None:
            self.priced = False


def state_as_json(state: StopperState) -> Fact:
    best = state.best_score
    return {**vars(state), "best_score": None if best == -math.inf else best}


def read_state(fields: Fact) -> StopperState:
    best = fields["best_score"]
    return StopperState(**{**fields, "best_score": -math.inf if best is None else best})


_FIELDS = [each.name for each in fields(CallRecord)]


class OpenCall(NamedTuple):
    """A call in flight."""

    least: CallRecord
    """What it counts as if it is lost at once."""
    most: CallRecord
    """The same with the longest reply that it may get."""
    sent_at: float
    """In active time."""

    def lost(self, now: float) -> CallRecord:
        least, most, seconds = self.least, self.most, max(0.0, now - self.sent_at)
        output = min(most.output_tokens, max(least.output_tokens, int(seconds * TOKENS_PER_SECOND)))
        cost = least.cost
        if output > least.output_tokens and cost is not None and most.cost is not None:
            share = (output - least.output_tokens) / (most.output_tokens - least.output_tokens)
            cost = min(most.cost, cost + share * (most.cost - cost))
        return replace(
            least, outcome="lost", estimated=True, seconds=seconds, output_tokens=output, cost=cost
        )


def sent_as_json(least: CallRecord, most: CallRecord) -> Fact:
    return {
        "call": record_as_json(least),
        "most_output_tokens": most.output_tokens,
        "most_cost": most.cost,
    }


def read_sent(fact: Fact) -> OpenCall:
    least = read_record(fact["call"])
    most = replace(least, output_tokens=fact["most_output_tokens"], cost=fact["most_cost"])
    return OpenCall(least, most, fact["t"])


def record_as_json(record: CallRecord) -> Fact:
    return {
        **vars(record),
        "at": record.at.isoformat(),
        "seconds": round(record.seconds, 6),
        "labels": dict(record.labels),
    }


def read_record(fact: Fact) -> CallRecord:
    values = {name: fact[name] for name in _FIELDS if name in fact}
    values["at"] = datetime.fromisoformat(values["at"])
    return CallRecord(**values)
