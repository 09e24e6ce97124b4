"""All that may leave the process: numbers, names and why a run ended. Never a prompt or output."""

from __future__ import annotations

import math
from typing import Any

from gepa_stoppers import Limit, Record, Result, StopperState, StopReason

Facts = dict[str, Any]
_ROUNDING_ERROR = 1e-9


def totals(moment: StopperState | Result) -> Facts:
    """Where a run stands, in the same words while it goes and when it has ended."""
    if isinstance(moment, Result):
        iterations, best_score, cost = moment.total_iterations, moment.final_score, moment.cost
    else:
        # A state has 0.0 for an unknown price too, which must not read as free.
        iterations, best_score, cost = moment.iteration, moment.best_score, moment.cost or None
    unbilled = {"estimated_cost": moment.estimated_cost, "reserved_cost": moment.reserved_cost}
    return {
        "best_score": _finite(best_score),
        "iterations": iterations,
        "evaluations": moment.total_evaluations,
        "tokens": moment.total_tokens,
        "cost": cost,
        **{name: amount for name, amount in unbilled.items() if amount > _ROUNDING_ERROR},
        "elapsed_seconds": moment.elapsed_seconds,
    }


def iteration(record: Record) -> Facts:
    return {
        "number": record.iteration_number,
        "score": _finite(record.score),
        "accepted": bool(record.accepted),
        "candidate_id": record.candidate_id,
        "skip_reason": getattr(record, "skip_reason", None),
    }


def limit(standing: Limit, passed: float) -> Facts:
    return {
        "name": standing.name,
        "explanation": standing.explanation,
        "used": standing.used,
        "passed": passed,
    }


def stop(result: Result) -> Facts:
    # An exception's text may hold a key or a prompt, so it stays with the caller.
    failed = result.stop_reason is StopReason.ERROR
    explanation = "the run failed" if failed else result.explanation
    return {
        "reason": result.stop_reason.value,
        "stopped_by": [cause.name for cause in result.stopped_by],
        "explanation": encodable(explanation),
        "interrupted": result.interrupted,
    }


def encodable(text: str) -> str:
    """One lone surrogate, as in a file's name, would have an exporter drop its whole batch."""
    return text.encode(errors="backslashreplace").decode()


def _finite(score: float | None) -> float | None:
    return float(score) if score is not None and math.isfinite(score) else None
