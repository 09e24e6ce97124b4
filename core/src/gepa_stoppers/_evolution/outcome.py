"""What one evaluation came to, and its fact in the journal."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._journal.lines import Fact
from .._json import nearest_json

Pair = tuple[str, int]
"""A candidate's id and a row."""

_DETAILS = ("output", "feedback", "trace")


class Outcome(NamedTuple):
    score: float | None
    """None if the evaluation failed. Its error is then the feedback."""
    output: Any = None
    feedback: str | None = None
    trace: Any = None
    offset: int | None = None
    """Where the journal has the three fields above, if they are not held here."""


def as_fact(candidate_id: str, row: int, outcome: Outcome) -> Fact:
    fact = {"type": "evaluated", "candidate_id": candidate_id, "row": row, "score": outcome.score}
    for name in _DETAILS:
        if (value := getattr(outcome, name)) is not None:
            fact[name] = nearest_json(value)
    return fact


def in_brief(fact: Fact, offset: int) -> Outcome:
    """Outputs and traces can be large, and few are ever wanted again, so they stay on disk."""
    if fact["score"] is None:
        return Outcome(None, feedback=fact.get("feedback"))
    return Outcome(fact["score"], offset=None if fact.keys().isdisjoint(_DETAILS) else offset)


def in_full(fact: Fact) -> Outcome:
    return Outcome(fact["score"], *map(fact.get, _DETAILS))
