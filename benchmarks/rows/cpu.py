"""What an iteration costs in processor time, over all threads, when the work itself is free."""

import functools
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from .. import engines
from ..engines import ADK, GEPA, OURS
from ..measuring import isolated, median_run
from ..table import Row, duration
from ..workload import Settings, Workload

_STYLES = {"async": False, "blocking": True}


class Cost(NamedTuple):
    """Per iteration, but for the bytes."""

    seconds: float
    evaluations: float
    bytes_written: int

    def __str__(self) -> str:
        return f"{duration(self.seconds)} ({self.evaluations:.1f} evaluations)"


def in_memory(options: Namespace) -> Iterator[Row]:
    count = 100 if options.quick else 1_000
    peers = {name: _cost(name, count) for name in (GEPA, ADK)}
    for style, blocking in _STYLES.items():
        ours = _cost(OURS, count, blocking=blocking)
        ratio = ours.seconds / peers[GEPA].seconds
        yield Row(
            f"CPU per iteration in memory, {count:,} iterations, {style}",
            {name: str(cost) for name, cost in {OURS: ours, **peers}.items()},
            f"{ratio:.2f} of gepa's",
            "at most 1.25",
            ratio <= 1.25,
        )


def on_disk(options: Namespace) -> Iterator[Row]:
    count = 100 if options.quick else 1_000
    costs = {name: _cost(name, count, saved=True) for name in (GEPA, ADK)}
    faster = min(costs, key=costs.__getitem__)
    for style, blocking in _STYLES.items():
        costs[OURS] = _cost(OURS, count, blocking=blocking, saved=True)
        ratio = costs[OURS].seconds / costs[faster].seconds
        yield Row(
            f"CPU per iteration with a journal or checkpoints, {count:,} iterations, {style}",
            {name: str(cost) for name, cost in costs.items()},
            f"{ratio:.3f} of {faster}'s",
            "at most 0.1",
            ratio <= 0.1,
        )
    yield Row(
        f"Bytes written in {count:,} iterations",
        {name: f"{cost.bytes_written / 1e6:,.1f} MB" for name, cost in costs.items()},
    )


def growth(options: Namespace) -> Iterator[Row]:
    counts = (30, 300) if options.quick else (1_000, 10_000)
    costs = {name: [_cost(name, count).seconds for count in counts] for name in (GEPA, ADK)}
    for style, blocking in _STYLES.items():
        costs[OURS] = [_cost(OURS, count, blocking=blocking).seconds for count in counts]
        yield growth_row(f"CPU per iteration at {counts[0]:,} and {counts[1]:,}, {style}", costs)


def growth_row(measure: str, seconds: dict[str, list[float]]) -> Row:
    early, late = seconds[OURS]
    figures = {name: " → ".join(map(duration, pair)) for name, pair in seconds.items()}
    return Row(measure, figures, f"{late / early:.2f} times", "at most 1.5", late / early <= 1.5)


@functools.cache
def _cost(name: str, iterations: int, *, blocking: bool = False, saved: bool = False) -> Cost:
    return isolated(_measure, name, iterations, blocking, saved)


def _measure(name: str, iterations: int, blocking: bool, saved: bool) -> Cost:
    engine = engines.load(name)

    def once() -> Cost:
        with tempfile.TemporaryDirectory() as folder:
            run_dir = Path(folder) if saved else None
            work = Workload()
            written, started = _bytes_written(), time.process_time()
            engine(work, Settings(iterations=iterations, blocking=blocking, run_dir=run_dir))
            seconds, written = time.process_time() - started, _bytes_written() - written
        assert work.proposals == iterations, f"{name} made {work.proposals} iterations"
        return Cost(seconds / iterations, work.count_evaluations() / iterations, written)

    return median_run(once)


def _bytes_written() -> int:
    """Checkpoints overwrite each other, so the folder's size would not tell. Linux only."""
    return psutil.Process().io_counters().write_chars
