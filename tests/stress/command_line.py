"""Runs `gepa-stoppers` in this process, which spares each run the imports."""

import contextlib
import os
import signal
import sys
import tempfile
from collections.abc import Mapping
from typing import NamedTuple
from unittest import mock

from gepa_stoppers_cli import main

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


def gepa_stoppers(*arguments: object, environment: Mapping[str, str]) -> Outcome:
    status, handlers = 0, {number: signal.getsignal(number) for number in _SIGNALS}
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.object(sys, "argv", ["gepa-stoppers", *map(str, arguments)]),
        tempfile.TemporaryFile("w+", errors="replace") as stdout,
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as exit:
            status = exit.code
        for number, handler in handlers.items():  # The command expects the process to end now.
            signal.signal(number, handler)
        for stream in (sys.stdout, sys.stderr):  # The command has put its own in their place.
            stream.flush()
        stdout.seek(0)
        stderr.seek(0)
        return Outcome(status, stdout.read(), stderr.read())
