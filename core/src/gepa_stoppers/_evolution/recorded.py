"""Reads a run from its run_dir, at any time."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from .._errors import ConfigurationError
from .._journal import lines
from .._journal.folder import RunFolder
from .._journal.lines import Fact
from .._journal.progress import Progress, known_cost
from .._protocol import StopperState
from .._results import Limit, Result, StopCause, StopReason
from .history import History
from .pool import Candidate
from .result import EvolutionResult

Status = Literal["running", "killed", "interrupted", "finished", "failed"]


@dataclass(frozen=True, kw_only=True)
class RecordedRun:
    """A run as its journal has it."""

    status: Status
    result: EvolutionResult
    """The result so far. For a run that has not ended, `stop_reason` is CANCELLED."""
    best: Candidate | None
    candidates: tuple[Candidate, ...] = field(repr=False)
    """The pool, in the order that it grew."""
    seed: dict[str, str]
    states: tuple[StopperState, ...] = field(repr=False)
    """What the stoppers saw after the baseline, and after each iteration."""
    limits: tuple[Limit, ...]
    """Where the stoppers stood at the stop, or a few seconds before the journal's end."""
    attempts: tuple[datetime, ...]
    """When each attempt started."""


def read_run(run_dir: str | os.PathLike[str]) -> RecordedRun:
    """Read a run that is going, was killed or has ended. Its journal is left as it is."""
    return fold(run_dir, lambda fact, progress: None)


def fold(run_dir: str | os.PathLike[str], visit: Callable[[Fact, Progress], None]) -> RecordedRun:
    """`visit` sees each fact, with the progress before it."""
    folder = RunFolder(run_dir)
    folder.require_journal()
    progress, history = Progress(), History({})

    def apply(fact: Fact) -> None:
        if fact["type"] == "header":
            history.seed = fact["components"]
        visit(fact, progress)
        progress.apply(fact)
        history.apply(fact)

    running = folder.is_running()  # First, or a run that ends as we read would look killed.
    if lines.read(folder.journal, apply).offset == 0:
        raise ConfigurationError(f"{folder.path} holds no run: its journal is empty")
    status = _status(progress.stop, running)
    return RecordedRun(
        status=status,
        result=history.summarize(_result(progress, status)),
        best=history.best,
        candidates=tuple(history.pool.members.values()),
        seed=history.seed,
        states=tuple(progress.boundaries),
        limits=progress.limits,
        attempts=tuple(datetime.fromisoformat(start["at"]) for start in progress.starts),
    )


def _status(stop: Fact | None, running: bool) -> Status:
    if stop is None:
        return "running" if running else "killed"
    if stop["reason"] == StopReason.ERROR:
        return "failed"
    return "interrupted" if stop["interrupted"] else "finished"


def _result(progress: Progress, status: Status) -> Result:
    state = progress.state()
    stop = progress.stop or {
        "reason": StopReason.CANCELLED,
        "stopped_by": [],
        "explanation": "still running" if status == "running" else "the process died",
        "interrupted": status == "killed",
    }
    return Result(
        stop_reason=StopReason(stop["reason"]),
        stopped_by=tuple(StopCause(**cause) for cause in stop["stopped_by"]),
        explanation=stop["explanation"],
        interrupted=stop["interrupted"],
        total_iterations=state.iteration,
        total_evaluations=state.total_evaluations,
        total_tokens=state.total_tokens,
        cost=known_cost(state, progress.priced),
        elapsed_seconds=state.elapsed_seconds,
    )
