"""What a reader requires of the facts. A checksum shows only that a line is as it was written."""

from __future__ import annotations

import functools
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictBool, create_model

from .._calls import Outcome
from .._evolution.history import History
from .._journal.lines import Fact

_Number = Annotated[float, Field(allow_inf_nan=False)] | StrictBool
_Amount = Annotated[float, Field(ge=-1, le=1e100)]
"""Rounding can leave a sum of costs just under 0."""
_Count = Annotated[int, Field(ge=0, le=10**9)]
_Texts = dict[str, str]


def _shape(optional: dict[str, Any] | None = None, /, **required: Any) -> type[BaseModel]:
    """Other fields are let through, since a later release may add some."""
    fields: dict[str, Any] = {name: (kind, None) for name, kind in (optional or {}).items()}
    fields |= {name: (kind, ...) for name, kind in required.items()}
    return create_model("Shape", **fields)


@functools.cache
def _shapes(is_evolution: bool) -> dict[str, type[BaseModel]]:
    used = {"tokens": _Amount, "cost": _Amount}
    state = _shape(
        {"latest_score": _Number | None}
        | dict.fromkeys(("total_tokens", "cost", "estimated_cost", "reserved_cost"), _Amount),
        **dict.fromkeys(("iteration", "stagnation_counter", "candidates_count"), _Count),
        **dict.fromkeys(("total_evaluations", "elapsed_seconds"), _Amount),
        best_score=_Number | None,
    )
    limit = _shape({"only_with": str}, name=str, explanation=str, used=_Number | None)
    limits = {"limits": list[limit], "only_with": list[str]}  # type: ignore[valid-type]
    call = _shape(
        {"fingerprint": str | None, "operation": str},
        **dict.fromkeys(("seconds", "input_tokens", "cached_tokens"), _Amount),
        **dict.fromkeys(("output_tokens", "reasoning_tokens"), _Amount),
        **dict.fromkeys(("at", "provider", "model"), str),
        outcome=Outcome,
        status=int | None,
        cost=_Amount | None,
        estimated=bool,
        request_id=str | None,
        labels=_Texts,
    )
    cause = _shape(name=str, reason=str)
    shapes = {
        "any other": _shape({"t": _Amount, **limits}),
        "header": _shape({"kind": str}),
        "start": _shape(t=_Amount, at=str),
        "work": _shape(t=_Amount, evaluations=_Amount),
        "usage": _shape(
            {"model": str, "estimated_cost": _Amount, "call": call},
            t=_Amount,
            reserved_tokens=_Amount,
            reserved_cost=_Amount,
            **used,
        ),
        "sent": _shape(
            id=int, most_output_tokens=_Amount, most_cost=_Amount | None, t=_Amount, call=call
        ),
        "reused": _shape(**used),
        "forgotten": _shape(key=str),
        "baseline": _shape(t=_Amount, state=state),
        "iteration": _shape(t=_Amount, state=state),
        "heartbeat": _shape(limits, t=_Amount),
        "stop": _shape(
            limits,
            t=_Amount,
            reason=str,
            stopped_by=list[cause],  # type: ignore[valid-type]
            explanation=str,
            interrupted=bool,
        ),
    }
    if not is_evolution:
        return shapes
    record = _shape(
        dict.fromkeys(("candidate_id", "evolved_component"), str | None)
        | dict.fromkeys(("skip_reason", "rejection_reason"), str | None)
        | dict.fromkeys(("rows_evaluated", "failed_evaluations"), _Count)
        | {"component_text": str, "score": _Number, "accepted": bool | int},
        iteration_number=_Count,
        parent_ids=list[str],
    )
    layout = _shape({"perfect_score": _Number | None}, rows=dict[str, list[_Count]])
    return shapes | {
        "header": _shape(components=Annotated[_Texts, Field(min_length=1)]),
        "iteration": _shape(t=_Amount, state=state, record=record),
        "failure_score": _shape(value=_Number),
        "evaluated": _shape(used, candidate_id=str, row=_Count, score=_Number | None),
        "examples": _shape({"fields": list[_Texts] | None}, layout=layout | None),
        "ranked": _shape({"as_scored": _Texts}, components=_Texts, scores=list[_Number | None]),
        "rescored": _shape(candidate_id=str, scores=list[_Number | None]),
        "testset": _shape(
            {"perfect_score": _Number | None, "inputs": list[_Count]},
            rows=list[_Count],
            left_out=_Count,
        ),
    }


def check_fields(fact: Fact, *, is_evolution: bool) -> None:
    """Raises ValueError if a field that a reader hands on has the wrong type."""
    shapes = _shapes(is_evolution)
    shapes.get(fact["type"], shapes["any other"]).model_validate(fact, strict=True)


def check_history(history: History, boundaries: int) -> None:
    """Raises ValueError unless each iteration and candidate fits with those before it."""
    if not (candidates := list(history.pool.members.values())):
        return
    if history.best is None or candidates[0].iteration or boundaries != len(history.records) + 1:
        raise ValueError("the baseline or an iteration is missing")
    known: set[str | None] = {candidates[0].id}
    for number, record in enumerate(history.records, 1):
        if record.iteration_number != number or not known.issuperset(record.parent_ids):
            raise ValueError(f"iteration {number} is out of place")
        known.add(record.candidate_id)
    known.clear()
    for candidate in candidates:
        if not known.issuperset(candidate.parent_ids):
            raise ValueError(f"the candidate {candidate.id} is out of place")
        if candidate.components.keys() != history.seed.components.keys():
            raise ValueError(f"the candidate {candidate.id} has other components than the seed")
        known.add(candidate.id)
