"""A run's spend, by model and by attempt."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from gepa_stoppers import RecordedRun, Result, Usage

from .._formatting import ROUNDING_ERROR


class ModelSpend(NamedTuple):
    model: str | None
    """None for what was charged with no model's name."""
    calls: int | None
    tokens: int
    cost: float | None
    """None if the price is unknown."""
    estimated: float
    """The part of the cost that nobody reported."""


class Attempt(NamedTuple):
    started: datetime
    result: Result
    """How it ended, with the run's totals at that moment."""
    iterations: int
    spent: Usage
    estimated: float
    seconds: float
    reused: Usage

    @property
    def did_work(self) -> bool:
        return bool(self.iterations or self.spent != Usage())


def by_model(run: RecordedRun) -> list[ModelSpend]:
    """The dearest first, and then the remainder, so that the rows add up to the run's totals."""
    if not (by_name := run.spend_by_model):
        return []

    estimated: dict[str | None, float] = dict.fromkeys(by_name, 0.0)
    for call in run.calls:
        if call.estimated and call.model in estimated:
            estimated[call.model] += call.cost or 0.0
    estimated[None] = run.result.estimated_cost - sum(estimated.values())

    def row(model: str | None, calls: int | None, usage: Usage) -> ModelSpend:
        unpriced = run.result.cost is None and usage.cost < ROUNDING_ERROR
        cost = None if unpriced else max(usage.cost, 0)
        return ModelSpend(model, calls, usage.tokens, cost, estimated[model])

    known = sorted(by_name.items(), key=lambda each: (-each[1].cost, -each[1].tokens))
    rows = [row(model, usage.evaluations, usage) for model, usage in known]
    total = Usage(0, run.result.total_tokens, run.result.cost or run.timeline[-1].cost)
    rest = total + -sum(by_name.values(), Usage())
    return [*rows, row(None, None, rest)] if rest.tokens or rest.cost > ROUNDING_ERROR else rows


def attempts_of(run: RecordedRun) -> list[Attempt]:
    attempts: list[Attempt] = []
    for started, result, reused in zip(
        run.attempts, run.attempt_results, run.reused_by_attempt, strict=True
    ):
        before = attempts[-1].result if attempts else Result()
        spent = Usage(
            result.total_evaluations - before.total_evaluations,
            result.total_tokens - before.total_tokens,
            0.0 if result.cost is None else result.cost - (before.cost or 0.0),
        )
        iterations = result.total_iterations - before.total_iterations
        seconds = result.elapsed_seconds - before.elapsed_seconds
        estimated = result.estimated_cost - before.estimated_cost
        attempts.append(Attempt(started, result, iterations, spent, estimated, seconds, reused))
    return attempts


def pauses(attempts: list[Attempt]) -> list[Attempt]:
    """The attempts that a later one carried on from. An attempt that did no work does not count."""
    return [attempt for attempt in attempts if attempt.did_work][:-1]
