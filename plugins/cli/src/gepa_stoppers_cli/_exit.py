"""Turns the way a command ended into a message and an exit status."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from enum import IntEnum
from typing import NoReturn, ParamSpec

P = ParamSpec("P")


class Status(IntEnum):
    FINISHED = 0
    FAILED = 1
    BAD_INPUT = 2
    INTERRUPTED = 75  # EX_TEMPFAIL in sysexits.h: try again.


def exit_with(command: Callable[P, int], *args: P.args, **kwargs: P.kwargs) -> NoReturn:
    """Exit with the status that `command` gives, or with a message for what it raises."""
    from gepa_stoppers import ConfigurationError, EvolutionError

    from ._shutdown import absorbing_late_signals, stop_waiting_for_threads, watch_exit
    from ._streams import make_output_safe
    from ._terminal import note

    make_output_safe()
    _let_pydantic_look_for_plugins()
    try:
        with absorbing_late_signals():
            status = command(*args, **kwargs)
    except KeyboardInterrupt:
        note("Interrupted.")
        stop_waiting_for_threads()
        status = Status.INTERRUPTED
    except Exception as error:
        note(f"Error: {error if isinstance(error, EvolutionError) else locate(error)}", "red")
        status = Status.BAD_INPUT if isinstance(error, ConfigurationError) else Status.FAILED
    watch_exit(status)
    sys.exit(int(status))


def _let_pydantic_look_for_plugins() -> None:
    """pydantic's first use, and only that, raises if a distribution has malformed entry points."""
    from pydantic import TypeAdapter

    try:
        TypeAdapter(int)
    except (TypeError, ValueError):
        from ._terminal import note

        note("Warning: an installed distribution has malformed entry points.", "yellow")


def locate(error: BaseException, preferred_file: str | None = None) -> str:
    """The error, and the last line that it passed in `preferred_file`, or else in any file."""
    described = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):  # Its message has the place.
        return described
    frames = traceback.extract_tb(error.__traceback__)
    frame = ([each for each in frames if each.filename == preferred_file] or frames)[-1]
    return f"{described} ({frame.filename}, line {frame.lineno})"
