"""What one evaluation came to, and its fact in the journal."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import pydantic_core

from .._journal.lines import Fact
from .._journal.writer import Journal

Pair = tuple[str, int]
"""A candidate's id and a row."""

_SCORE_ALONE = b'{"type":"evaluated","candidate_id":"%s","row":%d,"score":%r}'


class Outcome(NamedTuple):
    score: float | None
    """None if the evaluation failed. Its error is then the feedback."""
    output: Any = None
    feedback: str | None = None
    trace: Any = None


def write_outcome(journal: Journal, candidate_id: str, row: int, outcome: Outcome) -> Outcome:
    """Gives the outcome as it will be read, so that the proposer sees the same after a resume."""
    score, output, feedback, trace = outcome
    if score is not None and output is feedback is trace is None:
        journal.append_json(_SCORE_ALONE % (candidate_id.encode(), row, score))
        return outcome
    details = {"output": as_json(output), "feedback": as_json(feedback), "trace": trace}
    journal.append(
        {"type": "evaluated", "candidate_id": candidate_id, "row": row, "score": score}
        | {key: value for key, value in details.items() if value is not None}
    )
    return Outcome(score, **details)


def read_outcome(fact: Fact) -> Outcome:
    return Outcome(fact["score"], *map(fact.get, ("output", "feedback", "trace")))


def as_json(value: Any) -> Any:
    """The nearest thing that JSON can hold. Nothing that a user returns may end a run."""
    if value is None or type(value) is str:
        return value
    try:
        return json.loads(json.dumps(value, default=_plain, skipkeys=True), parse_constant=str)
    except Exception:
        return f"<{type(value).__qualname__}>"


def _plain(value: object) -> object:
    if isinstance(value, bytes | Iterator):  # Converting an iterator would use it up.
        return repr(value)
    return pydantic_core.to_jsonable_python(value, fallback=repr, bytes_mode="base64")
