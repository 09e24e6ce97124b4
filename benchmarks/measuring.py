"""Keeps one measurement from disturbing another."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_MAX_REPEATS = 5
_SECONDS_FOR_REPEATS = 10


def processes(count: int | None = None) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def isolated(function: Callable[..., T], *arguments: Any) -> T:
    """Call it in a new interpreter, where no other engine's heap slows the garbage collector."""
    with processes(1) as pool:
        return pool.submit(function, *arguments).result()


def median_run(measure: Callable[[], T]) -> T:
    """The median of five measurements, or of three or one once they have taken ten seconds."""
    deadline = time.monotonic() + _SECONDS_FOR_REPEATS
    results: list[Any] = [measure()]
    while len(results) < _MAX_REPEATS and time.monotonic() < deadline:
        results += measure(), measure()
    return sorted(results)[len(results) // 2]
