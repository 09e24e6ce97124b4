"""Gives a parser one input after another, and reports each distinct way in which it fails."""

import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from random import Random

from gepa_stoppers import ConfigurationError, JournalError

Target = Callable[[Random, Path], None]
"""Makes one input, in this folder if it needs a file, parses it, and asserts what must hold."""

_HANG_CPU_SECONDS = 5


class _Hang(BaseException):
    """Not an Exception, which a parser might take for bad input."""


def fuzz(target: Target, seconds: float, first_seed: int) -> dict[str, int | str]:
    """Each input has a seed of its own, so a failure can be repeated alone."""
    signal.signal(signal.SIGPROF, _raise_hang)
    deadline, seed, refused = time.monotonic() + seconds, first_seed, 0
    failures: set[tuple[type, str, int | None]] = set()
    with tempfile.TemporaryDirectory() as folder:
        while seed == first_seed or time.monotonic() < deadline:
            signal.setitimer(signal.ITIMER_PROF, _HANG_CPU_SECONDS)
            try:
                target(Random(seed), Path(folder))
            except (ConfigurationError, JournalError):
                refused += 1
            except (Exception, _Hang) as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if (failure := (type(error), frame.filename, frame.lineno)) not in failures:
                    failures.add(failure)
                    print(f"{target.__module__} failed with seed {seed}", file=sys.stderr)
                    traceback.print_exc(limit=-4, chain=False)
            signal.setitimer(signal.ITIMER_PROF, 0)
            seed += 1
    return {"Inputs": seed - first_seed, "Refused": refused, "Failures": len(failures)}


def _raise_hang(*_: object) -> None:
    raise _Hang
