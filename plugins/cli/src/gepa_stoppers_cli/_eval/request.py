"""`eval`'s own arguments. They are read first, since loading the job changes the working folder."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gepa_stoppers import ConfigurationError

from .._input.run_file import read_run_file


@dataclass(frozen=True)
class Request:
    edited_at: float
    """The last moment at which the run file's `task` may have changed."""
    data: Path | None
    texts: dict[str, Path]
    """Each `--text` file, by the name that it was given."""
    changes: dict[str, object]
    """For each `--vs` flag, the table that it gives."""


def read_request(
    file: Path,
    data: Path | None,
    texts: Sequence[Path],
    vs_flags: Sequence[str],
    set_flags: Sequence[str],
) -> Request:
    read_run_file(file, set_flags)  # So that a fault in these is not blamed on `--vs`.
    return Request(
        math.inf if any(map(_sets_the_task, set_flags)) else file.stat().st_mtime,
        data and data.absolute(),
        {str(path): path.absolute() for path in texts},
        {flag: _changed_table(file, set_flags, flag) for flag in vs_flags},
    )


def _changed_table(file: Path, set_flags: Sequence[str], flag: str) -> object:
    if not _sets_the_task(flag):
        raise ConfigurationError(
            "--vs: give a setting of the task, such as task.model=openai:gpt-4.1-mini"
        )
    try:
        return read_run_file(file, [*set_flags, flag])["task"]
    except ConfigurationError as error:
        raise ConfigurationError(str(error).replace("--set", "--vs", 1)) from None


def _sets_the_task(flag: str) -> bool:
    key, equals, _ = flag.partition("=")
    return bool(equals) and key.strip().split(".")[0] == "task"
