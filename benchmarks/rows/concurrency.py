"""How close a run of slow evaluations comes to the least time that its batches could take."""

import itertools
import math
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from .. import engines
from ..engines import ADK, GEPA, OURS
from ..measuring import isolated, median_run
from ..table import Row, duration
from ..workload import Settings, Workload

_LATENCY = 0.05
_AT_ONCE = 64


def wall_time(options: Namespace) -> Iterator[Row]:
    iterations = 2 if options.quick else 20
    for style, peer in (("async", ADK), ("blocking", GEPA)):
        times = {
            name: isolated(_measure, name, iterations, style == "blocking") for name in (OURS, peer)
        }
        taken, ideal = times[OURS]
        yield Row(
            f"Wall time, 50 ms evaluations, {_AT_ONCE} at once, {style}",
            {name: "{} (ideal {})".format(*map(duration, pair)) for name, pair in times.items()},
            f"{taken / ideal:.2f} of the ideal",
            *(("at most 1.15", taken / ideal <= 1.15) if style == "async" else ()),
        )


class _SlowWorkload(Workload):
    def __init__(self) -> None:
        super().__init__(train=4 * _AT_ONCE, val=4 * _AT_ONCE)
        self._batch_of_each: list[object] = []

    def latency(self, text: str, example: Any) -> float:
        self._batch_of_each.append((self.proposals, text, example["held_out"]))
        return _LATENCY

    def ideal_seconds(self) -> float:
        sizes = (len(list(batch)) for _, batch in itertools.groupby(self._batch_of_each))
        return sum(math.ceil(size / _AT_ONCE) for size in sizes) * _LATENCY


def _measure(name: str, iterations: int, blocking: bool) -> tuple[float, float]:
    engine = engines.load(name)
    settings = Settings(
        iterations=iterations, blocking=blocking, minibatch=_AT_ONCE, at_once=_AT_ONCE
    )

    def once() -> tuple[float, float]:
        work, started = _SlowWorkload(), time.perf_counter()
        engine(work, settings)
        return time.perf_counter() - started, work.ideal_seconds()

    return median_run(once)
