"""Reads a run from its run_dir, at any time."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Literal

from .._calls import CallRecord
from .._errors import ConfigurationError, JournalError
from .._evolution.examples import seed_and_best
from .._evolution.history import History
from .._evolution.job import KIND
from .._evolution.pool import Candidate
from .._evolution.result import RecordedExample
from .._journal import lines
from .._journal.folder import RunFolder
from .._journal.lines import Fact
from .._protocol import NOTHING, StopperState, Usage
from .._results import Limit, Result, StopCause, StopReason
from .._run.counters import Counters
from .._run.ending import totals
from .._run.resume import ResumeState
from . import shapes
from .calls import Calls
from .spending import Spending, Stage, Stages

Status = Literal["running", "killed", "interrupted", "finished", "failed"]


@dataclass(frozen=True, kw_only=True)
class RecordedRun:
    """A run as its journal has it. Only an evolution has a `best`, `candidates` and a `seed`."""

    status: Status
    result: Result
    """The result so far, which for an evolution is an `EvolutionResult`. For a run that has not
    ended, `stop_reason` is CANCELLED."""
    best: Candidate | None
    candidates: tuple[Candidate, ...] = field(repr=False)
    """The pool, in the order that it grew."""
    seed: dict[str, str]
    states: tuple[StopperState, ...] = field(repr=False)
    """What the stoppers saw after the baseline, and after each iteration."""
    limits: tuple[Limit, ...]
    """Where the stoppers stood at the stop, or `limits_age` before the journal's end."""
    attempts: tuple[datetime, ...]
    """When each attempt started."""
    kind: str = "evolution"
    limits_age: float = 0.0
    """In seconds. It is 0 for a run that has ended."""
    attempt_results: tuple[Result, ...] = field(default=(), repr=False)
    """How each attempt ended, with the run's totals at that moment."""
    timeline: tuple[StopperState, ...] = field(default=(), repr=False)
    """The counters as they grew, at up to 1,000 moments. The last is the journal's end."""
    calls: tuple[CallRecord, ...] = field(default=(), repr=False)
    """In the order that they ended."""
    reused_by_attempt: tuple[Usage, ...] = field(default=(), repr=False)
    stages: tuple[Stage, ...] = field(default=(), repr=False)
    """What each part of an evolution used, in order. They add up to its totals."""
    best_as_scored: dict[str, str] = field(default_factory=dict, repr=False)
    """The best's texts, with whatever the task added to them for the model."""
    format_version: int = 0
    """That of its journal, which keeps the version that it was begun in."""
    examples: tuple[RecordedExample, ...] = field(default=(), repr=False)
    """An evolution's validation and test examples, unless `keep_examples` was off."""
    perfect_score: float | None = None
    """With `examples`: the best that one of them can score, if the run knew."""

    @property
    def reused(self) -> Usage:
        """What kept results would have cost again, with each reuse as one evaluation."""
        return sum(self.reused_by_attempt, NOTHING)

    @property
    def spend_by_model(self) -> dict[str, Usage]:
        """Of the billed calls whose model is known, with each call as one evaluation."""
        totals: dict[str, Usage] = {}
        for call in self.calls:
            if call.model and call.tokens:
                totals[call.model] = totals.get(call.model, NOTHING) + Usage(1) + call.usage
        return totals


def read_run(run_dir: str | os.PathLike[str]) -> RecordedRun:
    """Read a run that is going, was killed or has ended. Its journal is left as it is."""
    return fold(run_dir, lambda fact, past: None)


def fold(
    run_dir: str | os.PathLike[str], visit: Callable[[Fact, ResumeState], None]
) -> RecordedRun:
    """`visit` sees each fact, once it has been applied."""
    folder = RunFolder(run_dir)
    folder.require_journal()
    past, history, spending = ResumeState(), History({}), Spending()
    earlier_attempts: list[Result] = []
    calls, stages = Calls(), Stages()

    def apply(fact: Fact, offset: int) -> None:
        shapes.check_fields(fact, is_evolution=(past.header or fact)["kind"] == KIND)
        if fact["type"] == "start" and past.starts:
            earlier_attempts.append(_result(past, _status(past.stop, running=False)))
        calls.apply(fact, past.counters)
        past.apply(fact, offset)
        spending.apply(fact, past.counters)
        if past.kind == KIND:
            history.apply(fact, offset)
            stages.apply(fact, history, past.counters.boundary)
        visit(fact, past)

    running = folder.is_running()  # First, or a run that ends as we read would look killed.
    if lines.read(folder.journal, apply).offset == 0:
        raise ConfigurationError(f"{folder.path} holds no run: its journal is empty")
    try:
        shapes.check_history(history, len(past.boundaries))
        lost = () if running else past.counters.lost_calls().values()
        recorded = _summary(folder, past, history, spending, earlier_attempts, running)
        spent = stages.up_to(recorded.timeline[-1]) if past.kind == KIND else ()
        return replace(recorded, calls=(*calls.records, *lost), stages=spent)
    except lines.MALFORMED as error:
        raise JournalError(f"{folder.journal} is damaged: its facts do not fit together") from error


def _summary(
    folder: RunFolder,
    past: ResumeState,
    history: History,
    spending: Spending,
    earlier_attempts: list[Result],
    running: bool,
) -> RecordedRun:
    status = _status(past.stop, running)
    result = _result(past, status)
    with lines.opened(folder.journal) as file:
        history.paid.read_at = partial(lines.read_at, file)
        examples = tuple(seed_and_best(history))
    return RecordedRun(
        status=status,
        result=replace(history.summarize(result), examples=examples)
        if history.seed.components
        else result,
        best=(best := history.best),
        best_as_scored=history.as_scored.get(best.id, best.components) if best else {},
        candidates=tuple(history.pool.members.values()),
        seed=history.seed.components,
        states=tuple(past.boundaries),
        limits=past.limits,
        attempts=tuple(datetime.fromisoformat(start["at"]) for start in past.starts),
        kind=past.kind,
        limits_age=past.counters.seconds - past.limits_at if past.limits else 0.0,
        attempt_results=(*earlier_attempts, result) if past.starts else (),
        timeline=spending.timeline(_counters(past, status)),
        reused_by_attempt=tuple(spending.reused),
        format_version=past.header["version"],
        examples=examples,
        perfect_score=(history.examples["layout"] or {}).get("perfect_score"),
    )


def _status(stop: Fact | None, running: bool) -> Status:
    if stop is None:
        return "running" if running else "killed"
    if stop["reason"] == StopReason.ERROR:
        return "failed"
    return "interrupted" if stop["interrupted"] else "finished"


def _counters(past: ResumeState, status: Status) -> Counters:
    return past.counters if status == "running" else past.counters.at_the_end()


def _result(past: ResumeState, status: Status) -> Result:
    stop = past.stop or {
        "reason": StopReason.CANCELLED,
        "stopped_by": [],
        "explanation": "still running" if status == "running" else "the process died",
        "interrupted": status == "killed",
    }
    return replace(
        totals(_counters(past, status), past.counters.seconds),
        stop_reason=StopReason(stop["reason"]),
        stopped_by=tuple(StopCause(**cause) for cause in stop["stopped_by"]),
        explanation=stop["explanation"],
        interrupted=stop["interrupted"],
    )
