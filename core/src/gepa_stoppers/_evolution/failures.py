"""Separates errors in the user's function, which a run survives, from errors that end the run."""

from __future__ import annotations

import logging
import os
import signal
import traceback

from .._errors import ConfigurationError, EvolutionError, JournalError, StopperError, describe

_log = logging.getLogger("gepa_stoppers")


class Failure(ValueError):
    """A failed evaluation whose message is already the feedback to give."""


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
