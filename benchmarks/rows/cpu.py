"""What an iteration costs in processor time, over all threads, when the work itself is free."""

import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from .. import engines
from ..engines import ADK, GEPA, OURS
from ..measuring import in_turns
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


class Case(NamedTuple):
    name: str
    iterations: int
    saved: bool = False
    blocking: bool = False


def in_memory(options: Namespace) -> Iterator[Row]:
    count = 100 if options.quick else 1_000
    for style, [costs] in _costs([count]).items():
        ratio = costs[OURS].seconds / costs[GEPA].seconds
        yield Row(
            f"CPU per iteration in memory, {count:,} iterations, {style}",
            {name: str(cost) for name, cost in costs.items()},
            f"{ratio:.2f} of gepa's",
        )


def on_disk(options: Namespace) -> Iterator[Row]:
    count = 100 if options.quick else 1_000
    for style, [costs] in _costs([count], saved=True).items():
        seconds, faster = min((costs[name].seconds, name) for name in (GEPA, ADK))
        ratio = costs[OURS].seconds / seconds
        yield Row(
            f"CPU per iteration with a journal or checkpoints, {count:,} iterations, {style}",
            {name: str(cost) for name, cost in costs.items()},
            f"{ratio:.3f} of {faster}'s",
            "under 1",
            ratio < 1,
        )
    yield Row(
        f"Bytes written in {count:,} iterations",
        {name: f"{cost.bytes_written / 1e6:,.1f} MB" for name, cost in costs.items()},
    )


def growth(options: Namespace) -> Iterator[Row]:
    counts = [30, 300] if options.quick else [1_000, 10_000]
    for style, (early, late) in _costs(counts).items():
        yield growth_row(
            f"CPU per iteration at {counts[0]:,} and {counts[1]:,}, {style}",
            {name: [early[name].seconds, late[name].seconds] for name in early},
        )


def growth_row(measure: str, seconds: dict[str, list[float]]) -> Row:
    early, late = seconds[OURS]
    figures = {name: " → ".join(map(duration, pair)) for name, pair in seconds.items()}
    return Row(measure, figures, f"{late / early:.2f} times", "at most 1.5", late / early <= 1.5)


def _costs(counts: list[int], *, saved: bool = False) -> dict[str, list[dict[str, Cost]]]:
    """For each style of function and each number of iterations, every engine's cost."""

    def cases(count: int, blocking: bool) -> list[Case]:
        peers = (Case(name, count, saved) for name in (GEPA, ADK))
        return [Case(OURS, count, saved, blocking), *peers]

    every = (case for count in counts for each in _STYLES.values() for case in cases(count, each))
    costs = in_turns(_measure, every)
    return {
        style: [{case.name: costs[case] for case in cases(count, blocking)} for count in counts]
        for style, blocking in _STYLES.items()
    }


def _measure(case: Case) -> Cost:
    engine, work, count = engines.load(case.name), Workload(), case.iterations
    with tempfile.TemporaryDirectory() as folder:
        run_dir = Path(folder) if case.saved else None
        written, started = _bytes_written(), time.process_time()
        engine(work, Settings(iterations=count, blocking=case.blocking, run_dir=run_dir))
        seconds, written = time.process_time() - started, _bytes_written() - written
    assert work.proposals == count, f"{case.name} made {work.proposals} iterations"
    return Cost(seconds / count, work.count_evaluations() / count, written)


def _bytes_written() -> int:
    """Checkpoints overwrite each other, so the folder's size would not tell. Linux only."""
    return psutil.Process().io_counters().write_chars
