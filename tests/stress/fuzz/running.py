"""Gives a parser one input after another, and reports each distinct way in which it fails."""

import itertools
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

import psutil

from gepa_stoppers import ConfigurationError, JournalError

from ..command_line import gepa_stoppers

Target = Callable[[Random, Path], None]
"""Makes one input, in this folder if it needs a file, parses it, and asserts what must hold."""

_HANG_CPU_SECONDS = 5
_BAD_INPUT = 2


class _Hang(BaseException):
    """Not an Exception, which a parser might take for bad input."""


class Crash(Exception):
    """Of a command. Its text is what the command said, which names the place."""


def fuzz(target: Target, seconds: float, first_seed: int) -> dict[str, int | str]:
    """Each input has a seed of its own, so a failure can be repeated alone."""
    signal.signal(signal.SIGPROF, _raise_hang)
    inputs = refused = 0
    failures: set[object] = set()
    with tempfile.TemporaryDirectory() as folder:
        for seed in _seeds(first_seed, seconds):
            inputs += 1
            try:
                _try(target, Random(seed), Path(folder))
            except (ConfigurationError, JournalError):
                refused += 1
            except (Exception, _Hang) as error:
                if (place := _place_of(error)) not in failures:
                    failures.add(place)
                    print(f"{target.__module__} failed with seed {seed}", file=sys.stderr)
                    traceback.print_exc(limit=-4, chain=False)
    return {"Inputs": inputs, "Refused": refused, "Failures": len(failures)}


def limit_cpu(seconds: float) -> None:
    """The rest of this input may take so long. 0 is no limit."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


def run_command(*arguments: object, **environment: str) -> None:
    done = gepa_stoppers(*arguments, environment=environment)
    if done.status == _BAD_INPUT:
        raise ConfigurationError(done.stderr)
    if done.status:
        raise Crash(f"{ascii((arguments, environment))[:600]}\n{done.stderr}")


def _try(target: Target, rng: Random, folder: Path) -> None:
    limit_cpu(_HANG_CPU_SECONDS)
    try:
        target(rng, folder)
    finally:
        limit_cpu(0)


def _seeds(first: int, cpu_seconds: float) -> Iterator[int]:
    end, next_look = _cpu_seconds() + cpu_seconds, 0.0
    for seed in itertools.count(first):
        yield seed
        if time.monotonic() > next_look:  # A look takes longer than many an input.
            next_look = time.monotonic() + 1
            if _cpu_seconds() >= end:
                return


def _cpu_seconds() -> float:
    """With those of the processes that this one has started."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children()))


def _place_of(error: BaseException) -> object:
    if isinstance(error, Crash):
        return tuple(re.findall(r"\S+, line \d+", str(error))[-1:])
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return type(error), frame.filename, frame.lineno


def _raise_hang(*_: object) -> None:
    raise _Hang
