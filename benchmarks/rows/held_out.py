"""Whether the test's interval tells the truth, over whole runs on a simulated task."""

import functools
import itertools
import statistics
from argparse import Namespace
from collections.abc import Iterator
from typing import Any, NamedTuple

from gepa_stoppers import EvolutionConfig, Task, evolve, run_sync

from ..briefings import Briefings, Candidate
from ..engines import OURS
from ..measuring import processes
from ..table import Row

_CASES = list(itertools.product((False, True), (20, 200)))
_CASE_NAMES = "0/1 scores on 20 / 200 examples, and grades on 20 / 200"


class _Verdict(NamedTuple):
    valset_rose: bool
    claims_gain: bool
    covers: bool


def intervals(options: Namespace) -> Iterator[Row]:
    seeds = range(20 if options.quick else 1_000)
    with processes() as pool:
        futile, real = (
            [list(pool.map(functools.partial(_run, learns, *case), seeds)) for case in _CASES]
            for learns in (False, True)
        )
    claims = [statistics.fmean(run.claims_gain for run in runs) for runs in futile]
    rises = [statistics.fmean(run.valset_rose for run in runs) for runs in futile]
    yield Row(
        f"Runs that claim a gain where there is none: {_CASE_NAMES}",
        {OURS: f"{_shares(claims)} (by the valset's score, {_shares(rises)})"},
        target="at most 5%",
        met=max(claims) <= 0.05,
    )
    # If the seed stays the best, the interval is right by definition.
    covers = [statistics.fmean(run.covers for run in runs if run.valset_rose) for runs in real]
    yield Row(
        f"Intervals that hold the true gain: {_CASE_NAMES}",
        {OURS: _shares(covers)},
        target="93% to 98%",
        met=all(0.93 <= share <= 0.98 for share in covers),
    )


def _shares(shares: list[float]) -> str:
    return " / ".join(f"{share:.1%}" for share in shares)


def _run(learns: bool, graded: bool, examples: int, seed: int) -> _Verdict:
    task = Briefings(seed)

    async def evaluate(candidate: Candidate, example: int) -> float:
        if graded:
            return task.score(candidate, example) / 10
        return task.luck(candidate, example).random() < task.expected(candidate, example) / 10

    async def propose(component: str, candidate: Candidate, trials: list[Any]) -> str:
        if learns:
            return task.revise(component, candidate, [trial.example for trial in trials])
        return f"{candidate[component]} "

    config = EvolutionConfig(search="adaptive", max_iterations=8, seed=seed)
    sets = {"trainset": task.train, "valset": task.val[:20], "testset": task.test[:examples]}
    result = run_sync(evolve(Task(task.seed, evaluate, propose), **sets, config=config))
    gain = (task.truth(result.evolved_components) - task.truth(task.seed)) / 10
    test = result.test
    return _Verdict(result.improvement > 0, test.low > 0, test.low <= gain <= test.high)
