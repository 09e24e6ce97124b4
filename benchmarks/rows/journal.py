"""How the journal's size and the time to resume from it grow with the run."""

import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from .. import engines
from ..engines import OURS
from ..measuring import isolated, median_run
from ..table import Row, duration
from ..workload import Settings, Workload

_LINEAR = 12
"""The most that ten times the iterations may cost, to count as about ten times."""


def size_and_resume(options: Namespace) -> Iterator[Row]:
    few, many = (100, 1_000) if options.quick else (1_000, 10_000)
    (small, quick), (large, slow) = (isolated(_measure, count) for count in (few, many))
    yield Row(
        f"Journal size at {few:,} and {many:,} iterations",
        {OURS: f"{small / 1e6:.2f} MB → {large / 1e6:.1f} MB"},
        f"{large / small:.1f} times",
        f"under 10 MB, then at most {_LINEAR} times",
        small < 10e6 and large / small <= _LINEAR,
    )
    yield Row(
        f"Time to resume at {few:,} and {many:,} iterations",
        {OURS: f"{duration(quick)} → {duration(slow)}"},
        f"{slow / quick:.1f} times",
        f"at most {_LINEAR} times",
        slow / quick <= _LINEAR,
    )


def _measure(iterations: int) -> tuple[int, float]:
    engine = engines.load(OURS)
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(iterations=iterations, run_dir=Path(folder))
        best = engine(Workload(), settings)
        size = Path(folder, "journal.jsonl").stat().st_size

        def resume() -> float:
            work, started = Workload(), time.perf_counter()
            found = engine(work, settings)
            seconds = time.perf_counter() - started
            assert (found, work.count_evaluations()) == (best, 0), "the run was not resumed"
            return seconds

        return size, median_run(resume)
