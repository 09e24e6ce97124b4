"""What the command does to its process's stdout and stderr."""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Callable
from typing import Any, TextIO


def make_output_safe() -> None:
    """Let no `print` fail for a reader that left, as `head` does, or a character that it lacks.

    This is for the task's sake too: a `print` that raised there would fail a paid evaluation.
    """
    sys.stdout, sys.stderr = _safe(sys.stdout), _safe(sys.stderr)


def reserve_stdout() -> Callable[[object], None]:
    """Send all other output to stderr, and give the one way left to stdout, which writes JSON.

    This is never undone, since abandoned threads and exit handlers may print after the answer.
    """
    sys.stdout.flush()
    reserved = os.dup(1)
    os.dup2(2, 1)  # Also for child processes and C libraries.
    sys.stdout = sys.stderr

    def answer(value: object) -> None:
        with io.BufferedWriter(_PipeSafeFile(reserved, "w")) as stdout:
            stdout.write(f"{json.dumps(value, indent=2, allow_nan=False)}\n".encode())

    return answer


def discard_output(descriptor: int) -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)


class _PipeSafeFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # A message that a full disk loses must not change the exit status. Lost data must.
            if not isinstance(error, BrokenPipeError) and self.fileno() != 2:
                raise
            discard_output(self.fileno())
            return super().write(data)


def _safe(stream: TextIO | None) -> TextIO:
    if stream is None:  # Closed from the start, as by `>&-`.
        return open(os.devnull, "w", errors="backslashreplace")
    if isinstance(stream, io.TextIOWrapper) and stream.isatty():  # Windows' is no plain file.
        stream.reconfigure(errors="backslashreplace")
        return stream
    outlet = io.BufferedWriter(_PipeSafeFile(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(outlet, stream.encoding, "backslashreplace", line_buffering=True)
