"""A run's figures and result, in words."""

from __future__ import annotations

import math
from collections.abc import Iterable

from gepa_stoppers import EvolutionResult

from ._terminal import columns, printable, say, show


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def score(value: float | None) -> str:
    return "none" if value is None or value == -math.inf else _decimal(value)


def _decimal(value: float, sign: str = "") -> str:
    """Four decimals, unless they would hide the value."""
    return f"{value:{sign}{'.2e' if 0 < abs(value) < 0.001 else ',.4f'}}"


def dollars(amount: float) -> str:
    decimals = max(2, 1 - math.floor(math.log10(amount))) if amount > 0 else 2
    return f"${amount:,.{decimals}f}"


def duration(seconds: float) -> str:
    if round(seconds, 1) < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m{seconds:02}s" if hours else f"{minutes}m{seconds:02}s"


def spend(evaluations: int, tokens: int, cost: float | None, seconds: float) -> str:
    parts = [counted(evaluations, "evaluation")]
    if tokens:
        parts.append(counted(tokens, "token"))
    if cost is None:
        parts.append("cost unknown")
    elif cost:
        parts.append(dollars(cost))
    return ", ".join([*parts, duration(seconds)])


def figures(result: EvolutionResult) -> list[tuple[str, str]]:
    change = "none: the baseline was not finished"
    if result.improvement is not None:
        before, after = score(result.original_score), score(result.final_score)
        change = f"{before} -> {after} ({_decimal(result.improvement, '+')})"
    spent = spend(
        result.total_evaluations, result.total_tokens, result.cost, result.elapsed_seconds
    )
    rows = [("Score", change), ("Iterations", f"{result.total_iterations:,}"), ("Spent", spent)]
    if failed := result.failed_evaluations:
        rows.append(("Failed", f"{counted(failed, 'evaluation')}, last with {result.last_failure}"))
    history = result.iteration_history
    unanswered = ("reflection_error", "reflection_timeout")
    if errors := [each.rejection_reason for each in history if each.skip_reason in unanswered]:
        rows.append(("Failed", f"{counted(len(errors), 'reflection')}, last with {errors[-1]}"))
    if empty := sum(record.skip_reason == "empty_proposal" for record in history):
        rows.append(("Empty", f"{counted(empty, 'proposal')}: propose returned no text"))
    return rows


def show_result(result: EvolutionResult, rows: Iterable[tuple[str, str]]) -> None:
    """The rows, then each component's best text, unwrapped so that it can be copied."""
    show(columns(rows))
    for name, text in result.evolved_components.items():
        say()
        say(f"{name}:", "bold cyan")
        print(printable(text))  # rich would turn its tabs into spaces.
