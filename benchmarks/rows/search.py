"""What a spend buys: the true score of the text that each search returns."""

import functools
import statistics
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from .. import searches
from ..engines import GEPA, OURS
from ..measuring import processes
from ..searches import Search, tasks
from ..table import Row
from ..workload import NEVER

_SPENDS = (1_000, 2_000, 4_000)
_TOLERANCE = 0.01
_WITHOUT = {
    "putting off validation": ("pending_steps._EVALUATIONS_IN_A_STEP", NEVER),
    "giving up on a loser": ("adaptive._is_behind", lambda *_: False),
    "reflecting on failures": ("adaptive.DRAWS", 1),
}


class _Outcome(NamedTuple):
    truth: float
    reflections: float


def beside_gepa(options: Namespace) -> Iterator[Row]:
    with processes() as pool:
        for name in tasks(options.tasks):
            adaptive, classic, peer = (
                [_mean(pool, options, name, search, spend) for spend in _SPENDS]
                for search in ("adaptive", "gepa", "peer")
            )
            default = _mean(pool, options, name, "default", _SPENDS[-1])
            half, quarter = (each.truth - peer[2].truth for each in (adaptive[1], adaptive[0]))
            least = min(a.truth - b.truth for a, b in zip(adaptive, classic, strict=True))
            yield Row(
                f"True score (reflections) on {name}, at a spend of 1,000 / 2,000 / 4,000",
                {
                    OURS: f'adaptive {_cells(adaptive)}; "gepa" {_cells(classic)}; '
                    f"the defaults at 4,000 {_cells([default])}",
                    GEPA: _cells(peer),
                },
                f"{half:+.3f} on gepa with half its spend, {quarter:+.3f} with a quarter; "
                f'{least:+.3f} or more on "gepa"',
                f'at least -{_TOLERANCE} with half, and on "gepa"',
                min(half, least) >= -_TOLERANCE,
            )


def worth_of_parts(options: Namespace) -> Iterator[Row]:
    with processes() as pool:
        measure = functools.partial(_mean, pool, options, search="adaptive", spend=_SPENDS[1])
        whole = {name: measure(name).truth for name in tasks(options.tasks)}
        for part in _WITHOUT:
            worth = (f"{a} {b - measure(a, without=part).truth:+.3f}" for a, b in whole.items())
            yield Row(f"What {part} is worth, at a spend of 2,000", {OURS: ", ".join(worth)})


def _cells(outcomes: list[_Outcome]) -> str:
    return " / ".join(f"{each.truth:.3f} ({each.reflections:.0f})" for each in outcomes)


def _mean(
    pool: Executor, options: Namespace, name: str, search: Search, spend: int, without: str = ""
) -> _Outcome:
    run = functools.partial(_run, options.tasks, name, search, spend, without)
    outcomes = pool.map(run, range(2 if options.quick else 100))
    return _Outcome(*map(statistics.fmean, zip(*outcomes, strict=True)))


def _run(folder: Path, name: str, search: Search, spend: int, without: str, seed: int) -> _Outcome:
    task = tasks(folder)[name](seed)
    target, value = _WITHOUT.get(without, ("", None))
    with mock.patch(f"gepa_stoppers._evolution.{target}", value) if without else nullcontext():
        log = searches.run(task, search, spend, seed)
    *_, best = log.bests[-1]
    return _Outcome(task.truth(best), log.reflections)
