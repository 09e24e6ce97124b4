"""Tells of a failure as it happens, since a run carries on past it."""

from __future__ import annotations

import logging
import os
import threading
import traceback

_log = logging.getLogger("gepa_stoppers")


class FirstFailure:
    def __init__(self, function: str) -> None:
        self._function = function
        self._told = threading.Lock()

    def warn(self, cause: str, error: Exception) -> None:
        if self._told.acquire(blocking=False):
            # As a repr, since the text may come from a model and go to a terminal.
            message = "%s failed%s with %.500r. Later failures are counted, but not logged."
            _log.warning(message, self._function, _place(error), cause)


def _place(error: Exception) -> str:
    """The last line that ran in the file of the user's function."""
    lines = [
        (frame.f_code.co_filename, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("gepa_stoppers")
    ]
    if not lines:
        return ""
    path = lines[0][0]
    return f" in {os.path.basename(path)}, line {dict(lines)[path]},"
