"""Keeps one measurement from disturbing another."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

K = TypeVar("K")
T = TypeVar("T")
_TURNS = 9
_SECONDS_FOR_TURNS = 40
_MAX_REPEATS = 5
_SECONDS_FOR_REPEATS = 10


def processes(count: int | None = None) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def isolated(function: Callable[..., T], *arguments: Any) -> T:
    """Call it in a new interpreter, where no other engine's heap slows the garbage collector."""
    with processes(1) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes(pid: int) -> float:
    """`getrusage` would give the parent's peak, if that is higher. Linux only."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1e3


def median_run(measure: Callable[[], T]) -> T:
    """The median of five measurements, or of three or one once they have taken ten seconds."""
    deadline = time.monotonic() + _SECONDS_FOR_REPEATS
    results: list[Any] = [measure()]
    while len(results) < _MAX_REPEATS and time.monotonic() < deadline:
        results += measure(), measure()
    return sorted(results)[len(results) // 2]


def in_turns(measure: Callable[[K], T], cases: Iterable[K]) -> dict[K, T]:
    """Each case's median, in an interpreter of its own. A slow case has fewer turns.

    A shared machine's speed drifts, so cases that are compared take turns and meet the same drift.
    """
    results: dict[K, list[Any]] = {case: [] for case in cases}
    seconds = dict.fromkeys(results, 0.0)
    with ExitStack() as stack:
        pools = {case: stack.enter_context(processes(1)) for case in results}
        for case in list(results) * _TURNS:
            if seconds[case] < _SECONDS_FOR_TURNS:
                started = time.monotonic()
                results[case].append(pools[case].submit(measure, case).result())
                seconds[case] += time.monotonic() - started
    return {case: statistics.median_low(each) for case, each in results.items()}
