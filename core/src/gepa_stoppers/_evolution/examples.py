"""What a run keeps of its validation and test examples, so that a report can show them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from .._journal.lines import Fact
from .._json import nearest_json
from .data import Data
from .history import History
from .result import RecordedExample
from .task import Trial

LONGEST_TEXT = 1000
_MOST_FIELDS = 20


def excerpt(value: object) -> str | None:
    """As text, with both ends kept, since an answer tends to come last."""
    if value is None:
        return None
    plain = nearest_json(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    half = LONGEST_TEXT // 2
    return text if len(text) <= LONGEST_TEXT + 7 else f"{text[:half]} [...] {text[-half:]}"


def layout_of(data: Data, perfect_score: float | None) -> Fact:
    """Which rows a report lists. The examples are written again only when this changes."""
    rows = {"valset": list(data.val_rows), "testset": list(data.test_rows)}
    return {"rows": rows, "perfect_score": perfect_score}


def fields_of(task: object, example: object) -> dict[str, str]:
    fields = getattr(task, "example_fields", _own_fields)(example)
    excerpts = ((str(name), excerpt(value)) for name, value in islice(fields.items(), _MOST_FIELDS))
    return {name: text for name, text in excerpts if text is not None}


def _own_fields(example: Any) -> Any:
    if callable(getattr(type(example), "items", None)):  # Mappings, and DSPy's examples.
        return example
    plain = nearest_json(example)
    return plain if isinstance(plain, dict) else {"example": plain}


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
