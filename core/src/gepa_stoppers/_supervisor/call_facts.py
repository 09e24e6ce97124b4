"""How a call is written in the journal, and what it counts as if its cost is never learned."""

from __future__ import annotations

from dataclasses import fields, replace
from datetime import datetime
from typing import NamedTuple

from .._calls import CallRecord
from .._journal.lines import Fact

TOKENS_PER_SECOND = 200
"""How fast a model is taken to have written a reply that never arrived."""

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
