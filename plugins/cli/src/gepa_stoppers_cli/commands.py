"""For plugins that add a command, so that it reads policies, speaks and exits as the others do.

Importing this is quick, since every such plugin is imported for `--help`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from signal import Signals
from typing import TYPE_CHECKING

from ._app import Stops
from ._exit import exit_with

if TYPE_CHECKING:
    from gepa_stoppers import Policy, Result, Usage

__all__ = [
    "Stops",
    "as_dict",
    "dollars",
    "exit_with",
    "load_policy_and_observers",
    "note",
    "print_rows",
    "summarize",
]


def note(text: str) -> None:
    """Print a line on stderr, in which the terminal interprets nothing."""
    from . import _terminal

    _terminal.note(text)


def print_rows(rows: Iterable[Iterable[object]]) -> None:
    """Print aligned rows on stdout, in which the terminal interprets nothing."""
    from . import _terminal

    _terminal.show(_terminal.columns(rows))


def load_policy_and_observers(
    file: Path | None, stop_flags: Sequence[str], signals: Collection[Signals], *, progress: bool
) -> tuple[Policy, list[object]]:
    """The policy and the observers of a policy file and `--stop`. `signals` stop the run too."""
    from ._input.policy_options import from_policy_file

    return from_policy_file(file, stop_flags, signals, progress)


def summarize(
    result: Result,
    by_model: Sequence[tuple[str, Usage, bool]],
    reused: int,
    more: Iterable[tuple[str, str]] = (),
) -> list[tuple[str, str]]:
    """Say on stderr how a run of model calls ended, and each model's use and if it is priced.

    Gives the rows that it printed, which end with `more`.
    """
    from ._summary import show_calls

    return show_calls(result, by_model, reused, more)


def as_dict(result: Result) -> dict[str, object]:
    """As `--json` gives a result."""
    from . import _summary

    return _summary.as_dict(result)


def dollars(amount: float) -> str:
    from . import _formatting

    return _formatting.dollars(amount)
