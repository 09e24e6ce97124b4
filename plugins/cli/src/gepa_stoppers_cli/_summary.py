"""A run's figures and result, in words."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import NamedTuple

from gepa_stoppers import (
    EvolutionResult,
    HeldOutTest,
    Limit,
    RecordedExample,
    RecordedRun,
    Result,
    StopReason,
    Trial,
    Usage,
)

from ._formatting import counted, decimal, duration, reserved, score, score_pair, spend, usage_text
from ._labels import scores_by_label
from ._terminal import columns, one_line, printable, say, show

_MUCH_GROWTH = 4000
"""In characters. It is about 1,000 tokens more on every call."""
UNTESTED = "The same examples chose the best and scored it, so the gain may be noise."


def _from_to(before: float | None, after: float | None) -> str:
    return " -> ".join(score_pair(before, after))


def limit_text(limit: Limit) -> str:
    if not limit.only_with:
        return limit.explanation
    reached = "reached, but " if limit.used == 1 else ""
    return f"{limit.explanation} ({reached}stops only with {limit.only_with})"


def ending_label(result: Result) -> str:
    return "Interrupted" if result.interrupted else "Stopped"


def is_signal(name: str) -> bool:
    return name in ("signal", "house:signal")


def limits_shown(run: RecordedRun) -> list[Limit]:
    """Without the signal stopper once the run has ended, since it would say "listening"."""
    return [each for each in run.limits if run.status == "running" or not is_signal(each.name)]


def limits_lag(run: RecordedRun) -> str:
    """How far the limits of a run with no recorded end are behind its totals. Else it is empty."""
    if run.status not in ("running", "killed"):
        return ""
    recorded_at = run.result.elapsed_seconds - run.limits_age
    earlier = [
        each.total_evaluations for each in run.timeline if each.elapsed_seconds <= recorded_at
    ]
    missed = run.result.total_evaluations - max(earlier, default=0)
    work = f" and about {counted(missed, 'evaluation')}" if missed else ""
    return f"as last recorded, {duration(run.limits_age)}{work} behind the totals"


def as_dict(result: Result) -> dict[str, object]:
    if isinstance(result, EvolutionResult):
        return result.to_dict()
    values = {each.name: getattr(result, each.name) for each in fields(Result)}
    return values | {"stopped_by": [vars(cause) for cause in result.stopped_by]}


def figures(result: Result) -> list[tuple[str, str]]:
    totals = [("Iterations", f"{result.total_iterations:,}"), ("Spent", spend(result))]
    if amount := reserved(result):
        totals.append(("Reserved", f"{amount} for work in flight"))
    if isinstance(result, EvolutionResult):
        caveat = [("", UNTESTED)] if result.improvement and result.test is None else []
        return [("Score", _change(result)), *caveat, *totals, *_failures(result)]
    return totals if result.final_score is None else [("Score", score(result.final_score)), *totals]


def _change(result: EvolutionResult) -> str:
    if result.improvement is None:
        return "none: the baseline was not finished"
    change = _from_to(result.original_score, result.final_score)
    where = " on the valset" if result.test else ""
    return f"{change} ({decimal(result.improvement, sign='+')}){where}"


def _test_rows(result: Result) -> list[tuple[str, str]]:
    if not isinstance(result, EvolutionResult):
        return []
    if (test := result.test) is None:
        return [("Test", f"not made: {result.test_skipped}")] if result.test_skipped else []
    gain, low, high = (decimal(each, sign="+") for each in (test.gain, test.low, test.high))
    measured = (
        f"{_from_to(test.seed_score, test.best_score)} ({gain}, 95% interval {low} to "
        f"{high}) on {counted(test.examples, 'example')}"
    )
    return [("Test", measured), *(("", remark) for remark in remarks_on(test))]


def remarks_on(test: HeldOutTest) -> list[str]:
    """What the interval means, and which examples are not in it."""
    if test.low > 0:
        remarks = ["The gain is unlikely to be noise."]
    elif test.high < 0:
        remarks = ["The best did worse than the seed, by more than noise explains."]
    elif test.low == test.high:
        remarks = ["The seed is still the best."]
    else:
        remarks = ["The gain may be noise." if test.gain > 0 else "The test shows no gain."]
    if test.failed:
        failed = counted(test.failed, "example")
        remarks.append(f"{failed} failed, and the interval allows for that being an outage.")
    if test.unfinished:
        remarks.append(f"A limit left {counted(test.unfinished, 'example')} unscored.")
    if test.left_out:
        seen = counted(test.left_out, "example")
        remarks.append(f"It leaves out {seen} that the trainset or the valset also has.")
    return remarks


def _failures(result: EvolutionResult) -> list[tuple[str, str]]:
    rows = []
    if failed := result.failed_evaluations:
        rows.append(("Failed", f"{counted(failed, 'evaluation')}, last with {result.last_failure}"))
    history = result.iteration_history
    unanswered = ("reflection_error", "reflection_timeout")
    if errors := [each.rejection_reason for each in history if each.skip_reason in unanswered]:
        rows.append(("Failed", f"{counted(len(errors), 'reflection')}, last with {errors[-1]}"))
    if empty := sum(record.skip_reason == "empty_proposal" for record in history):
        rows.append(("Empty", f"{counted(empty, 'proposal')}: propose returned no text"))
    return rows


class Undecided(NamedTuple):
    """How many replies of the seed and of the best the scorer found no clear answer in."""

    seed: int
    best: int
    examples: int
    reply: str
    """One such reply: the best's if it has any, and else the seed's."""


def is_undecided(trial: Trial | None) -> bool:
    return trial is not None and (trial.feedback or "").startswith("Undecided")


def undecided(examples: Sequence[RecordedExample]) -> Undecided | None:
    scored = [(each.seed, each.best) for each in examples if each.seed and each.best]
    seed, best = ([pair[side] for pair in scored if is_undecided(pair[side])] for side in (0, 1))
    if not (seed or best):
        return None
    return Undecided(len(seed), len(best), len(scored), (best or seed)[0].output or "")


def _details(result: EvolutionResult) -> list[tuple[str, str]]:
    """What the scores alone would hide."""
    rows = []
    if unread := undecided(result.examples):
        seeds = f"{unread.seed:,} of the seed's {unread.examples:,} replies"
        reply = textwrap.shorten(unread.reply, 200, placeholder=" ...")
        rows.append(("Undecided", f"{seeds} and {unread.best:,} of the best's scored 0"))
        rows.append(("", f"They gave no one clear answer, as in {reply!r}"))
    for name, text in result.evolved_components.items():
        if len(text) - (before := len(result.original_components.get(name, text))) > _MUCH_GROWTH:
            rows.append(("Length", f"{name} grew from {before:,} to {len(text):,} characters"))
    if by_label := scores_by_label(result.examples):
        rows.append(("By label", f"seed -> best on the {by_label[0].set}, the lowest first"))
        for each in by_label:
            counted_label = f"{one_line(each.label)} ({counted(each.examples, 'example')})"
            rows.append(("", f"{each.seed:.2f} -> {each.best:.2f}  {counted_label}"))
    return rows


def show_calls(
    result: Result,
    by_model: Iterable[tuple[str, Usage, bool]],
    reused: int,
    more: Iterable[tuple[str, str]],
) -> list[tuple[str, str]]:
    label = ending_label(result)
    if result.stop_reason in (StopReason.COMPLETED, StopReason.ERROR):
        label = "Ended"
    rows = [(label, result.explanation), ("Spent", spend(result, "call"))]
    for place, (model, usage, priced) in enumerate(by_model):
        used = usage_text(
            counted(usage.evaluations, "call"), usage.tokens, usage.cost if priced else None
        )
        rows.append(("" if place else "This attempt", f"{model}: {used}"))
    if reused:
        rows.append(("Reused", f"{counted(reused, 'answer')} from earlier, free"))
    show(columns(rows := [*rows, *more]), sys.stderr)
    return rows


def show_result(result: Result, rows: Iterable[tuple[str, str]]) -> None:
    """Any test, the rows, then each component's best text, unwrapped so that it can be copied."""
    details = _details(result) if isinstance(result, EvolutionResult) else []
    show(columns([*_test_rows(result), *rows, *details]))
    texts = result.evolved_components if isinstance(result, EvolutionResult) else {}
    for name, text in texts.items():
        say()
        say(f"{name}:", "bold cyan")
        print(printable(text))  # rich would turn its tabs into spaces.
