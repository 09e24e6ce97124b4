"""Separates the failures that a run survives from the errors and outages that end it."""

from __future__ import annotations

import logging
import os
import signal
import traceback
from collections.abc import Mapping, Sequence

from .._errors import ConfigurationError, EvolutionError, JournalError, StopperError, describe
from .cache import Outcome, Pair
from .result import IterationRecord
from .task import Failure

_log = logging.getLogger("gepa_stoppers")
_ITERATIONS = 3


class ExecutorError(EvolutionError):
    """The executor is broken or shut down, which must not count against a candidate."""


def error_of_the_run(error: BaseException) -> EvolutionError | None:
    """An error that says nothing about a candidate, even if a task group has wrapped it."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(error_of_the_run, error.exceptions)), None)
    about_the_run = ConfigurationError | JournalError | StopperError | ExecutorError
    return error if isinstance(error, about_the_run) else None


def is_failure(error: BaseException) -> bool:
    """Generated code and scripts call `sys.exit`, and mean only themselves by it.

    A signal handler that calls it means the process, and may run in the middle of any function.
    """
    if not isinstance(error, SystemExit):
        return isinstance(error, Exception)
    handlers = {getattr(signal.getsignal(each), "__code__", None) for each in signal.Signals}
    return all(frame.f_code not in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


class FailureLog:
    """Tells of the first failure as it happens. The rest are only counted."""

    def __init__(self, function: str) -> None:
        self._function = function
        self._told = False

    def note(self, error: BaseException) -> str:
        """Gives the failure in words."""
        cause = str(error) if isinstance(error, Failure) else describe(error)
        if not self._told:
            self._told = True
            # As a repr, since the text may come from a model and go to a terminal.
            message = "%s failed%s with %.500r. Later failures are counted, but not logged."
            _log.warning(message, self._function, _place(error), cause)
        return cause


def _place(error: BaseException) -> str:
    """The last line that ran in the file of the user's function."""
    ours = ("gepa_stoppers", "concurrent.futures")
    lines = [
        (frame.f_code.co_filename, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(ours)
    ]
    if not lines:
        return ""
    path = lines[0][0]
    return f" in {os.path.basename(path)}, line {dict(lines)[path]},"


def mostly_failed(scores: Sequence[float | None]) -> bool:
    return 2 * scores.count(None) > len(scores)


def check_baseline(scores: Sequence[float | None], failures: Mapping[Pair, Outcome]) -> None:
    if mostly_failed(scores):
        what = f"{len(failures)} of the baseline's {len(scores)} evaluations failed, such as"
        raise _outage(what, failures[min(failures)].feedback)


def _outage(what: str, cause: str | None) -> EvolutionError:
    return EvolutionError(
        f"{what} with: {str(cause).rstrip('.')}. A run that is resumed tries them again."
    )


class OutageWatch:
    """Tells an outage from bad luck, so that it ends the run and does not become scores."""

    def __init__(self) -> None:
        self.streak: list[int] = []
        self._streak_crashers: set[str] = set()
        self.begin_iteration()

    def begin_iteration(self) -> None:
        self._any_succeeded = False
        self._crashers: dict[str, str | None] = {}

    def saw_evaluation(self, outcome: Outcome) -> None:
        self._any_succeeded |= outcome.score is not None

    def saw_batch(self, candidate_id: str, outcomes: Sequence[Outcome]) -> None:
        """Known rows count too, or retrying one row that always fails would look like an outage."""
        scores = [outcome.score for outcome in outcomes]
        if mostly_failed(scores):
            self._crashers[candidate_id] = outcomes[scores.index(None)].feedback

    def end_iteration(self, record: IterationRecord) -> EvolutionError | None:
        crashers = self._crashers.keys()
        if record.skip_reason in ("reflection_error", "reflection_timeout"):
            cause = record.rejection_reason
        elif self._any_succeeded or not crashers:
            if record.skip_reason != "minibatch_perfect":  # Which says nothing about reflection.
                self.streak.clear()
                self._streak_crashers.clear()
            return None
        elif crashers == {record.candidate_id} and crashers <= self._streak_crashers:
            return None  # The same bad proposal again.
        else:
            cause = next(iter(self._crashers.values()))
        self.streak.append(record.iteration_number)
        self._streak_crashers.update(crashers)
        if len(self.streak) < _ITERATIONS:
            return None
        return _outage(f"{_ITERATIONS} iterations in a row failed, the last", cause)
