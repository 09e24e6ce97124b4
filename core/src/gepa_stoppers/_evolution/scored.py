"""What an evolution has scored, by example, for those who show it or build on it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .excerpts import excerpt
from .history import History
from .result import RecordedExample
from .task import Trial


class ScoredPair(NamedTuple):
    """A candidate's score on an example, and what that cost, if the run's cost is known."""

    components: dict[str, str]
    example: Any
    score: float
    cost: float | None


def seed_and_best(history: History) -> Iterator[RecordedExample]:
    """Outputs stay in the journal until now, when it is known whose are wanted."""
    paid, layout = history.paid, history.examples["layout"]
    if layout is None:
        return

    def trial(candidate_id: str, row: int, fields: dict[str, str]) -> Trial | None:
        outcome = paid.outcome(candidate_id, row)
        if outcome is None or outcome.score is None:
            error = paid.errors.get((candidate_id, row))
            feedback = f"Failed: {excerpt(error)}"
            failed = Trial(fields, history.failure_score, feedback=feedback, failed=True)
            return None if error is None else failed
        whole = paid.in_full(outcome)
        return Trial(fields, outcome.score, excerpt(whole.output), excerpt(whole.feedback))

    compared = history.seed.id, (history.best or history.seed).id
    places = [(name, row) for name, rows in layout["rows"].items() for row in rows]
    for (name, row), fields in zip(places, history.examples["fields"], strict=True):
        yield RecordedExample(name, fields, *(trial(each, row, fields) for each in compared))
