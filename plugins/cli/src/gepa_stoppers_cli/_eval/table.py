"""`eval`'s answer: a row for each contender, with its gain on the first."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from gepa_stoppers import Gain, compare

from .._formatting import counted, decimal, precise_dollars, score
from .._terminal import columns, one_line, show
from .scoring import Contender


def rows_of(
    contenders: Sequence[Contender], inputs: Sequence[str], perfect_score: float | None
) -> list[dict[str, Any]]:
    """`inputs` has a value for each example, which is the same for the same input."""
    first, *others = contenders
    return [_row(first), *(_row(it) | _gain(first, it, inputs, perfect_score) for it in others)]


def _has_a_score(contender: Contender) -> bool:
    """The examples that a stop left out are the last ones, and so are no fair sample."""
    is_finished = len(contender.scores) + len(contender.failures) == len(contender.keys)
    return is_finished and not contender.mostly_failed


def _row(contender: Contender) -> dict[str, Any]:
    scored = contender.scores.values()
    costs = [each.cost for each in scored if each.cost is not None]
    return {
        "name": contender.name,
        "score": _mean(contender, contender.scores) if _has_a_score(contender) else None,
        "cost": math.fsum(costs) if len(costs) == len(scored) else None,
        "examples": len(scored),
        "failed": len(contender.failures),
        "unfinished": len(contender.unscored) - len(contender.failures),
        "last_failure": contender.failures[max(contender.failures)] if contender.failures else None,
    }


def _gain(
    first: Contender, other: Contender, inputs: Sequence[str], perfect_score: float | None
) -> dict[str, Any]:
    shared = sorted(first.scores.keys() & other.scores.keys())
    if not (shared and _has_a_score(first) and _has_a_score(other)):
        return dict.fromkeys(Gain._fields)
    if first.keys == other.keys:  # The same text, scored once.
        return dict.fromkeys(Gain._fields, 0.0)
    twins: dict[str, list[int]] = {}
    for row in shared:
        twins.setdefault(inputs[row], []).append(row)
    # As in the test, examples with the same input are one piece of evidence.
    before, after = ([_mean(each, rows) for rows in twins.values()] for each in (first, other))
    _, low, high = compare(before, after, perfect_score)
    gain = _mean(other, shared) - _mean(first, shared)
    return Gain(gain, min(low, gain), max(high, gain))._asdict()


def _mean(contender: Contender, rows: Iterable[int]) -> float:
    return statistics.mean(contender.scores[row].score for row in rows)


def show_rows(rows: Sequence[dict[str, Any]]) -> None:
    show(
        columns([("Name", "Score", "Cost", "Gain", "95% interval", "Examples"), *map(_cells, rows)])
    )


def failures_in(rows: Sequence[dict[str, Any]]) -> list[tuple[str, str]]:
    return [
        ("Failed", f"{row['name']}: {counted(failed, 'example')}, last with {row['last_failure']}")
        for row in rows
        if (failed := row["failed"])
    ]


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    gain = interval = ""
    if row.get("gain") is not None:
        gain, low, high = (decimal(row[name], sign="+") for name in Gain._fields)
        interval = f"{low} to {high}"
    missing = row["failed"] + row["unfinished"]
    examples = f"{row['examples']:,}" + (f" of {row['examples'] + missing:,}" if missing else "")
    cost = precise_dollars(row["cost"])
    return one_line(row["name"]), score(row["score"]), cost, gain, interval, examples
