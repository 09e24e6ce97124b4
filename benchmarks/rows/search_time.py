"""How long each search waits for its model, until it has the true score that gepa ends with.

The waiting is simulated, from the batches that each search really ran, so the figures do not
depend on the machine.
"""

import functools
import itertools
import math
import statistics
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import searches
from ..engines import GEPA, OURS
from ..measuring import processes
from ..searches import Log, Search, tasks
from ..table import Row

_SPENDS: dict[Search, int] = {"default": 4_000, "peer": 4_000, "parallel peer": 8_000}
"""Parallel proposals trade money for time, so they get more."""
_AT_ONCE = (5, 32)


class _Run(NamedTuple):
    log: Log
    truths: list[float]
    """Of each of the log's bests."""


def to_gepas_score(options: Namespace) -> Iterator[Row]:
    seeds = range(2 if options.quick else 100)
    with processes() as pool:
        for name in tasks(options.tasks):
            ours, peer, parallel = (
                list(pool.map(functools.partial(_run, options.tasks, name, search), seeds))
                for search in _SPENDS
            )
            score = statistics.fmean(run.truths[-1] for run in peer)
            if score <= statistics.fmean(run.truths[0] for run in peer):
                continue  # The seed has it already.
            for at_once in _AT_ONCE:
                own, theirs, together = (
                    _time_to(score, runs, at_once) for runs in (ours, peer, parallel)
                )
                slower = _time_for_one(ours, at_once) / _time_for_one(peer, at_once)
                yield Row(
                    f"Time to gepa's {score:.3f} on {name}, {at_once} evaluations at once",
                    {
                        OURS: f"{own:,}",
                        GEPA: f"{theirs:,}; with parallel proposals {together:,}",
                    },
                    f"{own / theirs:.2f} of gepa's, {own / together:.2f} with parallel proposals; "
                    f"{slower:.2f} times as long for the same number of evaluations",
                )


def _run(folder: Path, name: str, search: Search, seed: int) -> _Run:
    task = tasks(folder)[name](seed)
    log = searches.run(task, search, _SPENDS[search], seed)
    return _Run(log, [task.truth(best) for *_, best in log.bests])


def _time_to(score: float, runs: list[_Run], at_once: int) -> float:
    """When the mean true score of the runs' bests first reaches `score`."""
    changes = sorted(
        (log.waited(at_once, batches, rounds), new - old)
        for log, truths in runs
        for (batches, rounds, _), old, new in zip(log.bests, [0, *truths], truths, strict=False)
    )
    total = 0.0
    for time, group in itertools.groupby(changes, lambda change: change[0]):
        total += sum(gain for _, gain in group)
        if total / len(runs) >= score - 1e-9:
            return time
    return math.inf


def _time_for_one(runs: list[_Run], at_once: int) -> float:
    """The whole time, over the number of evaluations."""
    logs = [run.log for run in runs]
    waited = sum(log.waited(at_once, len(log.batches), log.rounds) for log in logs)
    return waited / sum(sum(log.batches) for log in logs)
