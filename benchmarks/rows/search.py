"""What a spend buys: the true score of the text that each search returns.

The folder's tasks.py has `TASKS`, in which each name gives a function of the run's number. That
makes a task of one text, with `seed`, `train`, `val`, `score(text, example)`,
`revise(text, examples)` and `truth(text)`.
"""

import functools
import math
import runpy
import statistics
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from gepa_stoppers import Evaluation, EvolutionConfig, Task, evolve, report_usage, run_sync

from ..briefings import Briefings, Candidate
from ..engines import GEPA, OURS
from ..measuring import processes
from ..table import Row
from ..workload import COMPONENT, NEVER

_SPENDS = (1_000, 2_000, 4_000)
_REFLECTION = 10
"""What one costs. An evaluation costs 1."""
_TOLERANCE = 0.01
_WITHOUT = {
    "putting off validation": ("trail._EVALUATIONS_IN_A_STEP", NEVER),
    "giving up on a loser": ("adaptive_search._is_behind", lambda *_: False),
    "reflecting on failures": ("adaptive_search.DRAWS", 1),
}


class _Outcome(NamedTuple):
    truth: float
    reflections: float


def beside_gepa(options: Namespace) -> Iterator[Row]:
    with processes() as pool:
        for name in _tasks(options.tasks):
            adaptive, classic, peer = (
                [_mean(pool, options, name, search, spend) for spend in _SPENDS]
                for search in ("adaptive", "gepa", "peer")
            )
            half, quarter = (each.truth - peer[2].truth for each in (adaptive[1], adaptive[0]))
            least = min(a.truth - b.truth for a, b in zip(adaptive, classic, strict=True))
            yield Row(
                f"True score (reflections) on {name}, at a spend of 1,000 / 2,000 / 4,000",
                {
                    OURS: f'adaptive {_cells(adaptive)}; "gepa" {_cells(classic)}',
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
        whole = {name: measure(name).truth for name in _tasks(options.tasks)}
        for part in _WITHOUT:
            worth = (f"{a} {b - measure(a, without=part).truth:+.3f}" for a, b in whole.items())
            yield Row(f"What {part} is worth, at a spend of 2,000", {OURS: ", ".join(worth)})


def _cells(outcomes: list[_Outcome]) -> str:
    return " / ".join(f"{each.truth:.3f} ({each.reflections:.0f})" for each in outcomes)


def _mean(
    pool: Executor, options: Namespace, name: str, search: str, spend: int, without: str = ""
) -> _Outcome:
    run = functools.partial(_run, options.tasks, name, search, spend, without)
    outcomes = pool.map(run, range(2 if options.quick else 100))
    return _Outcome(*map(statistics.fmean, zip(*outcomes, strict=True)))


def _run(folder: Path, name: str, search: str, spend: int, without: str, seed: int) -> _Outcome:
    task, reflections = _tasks(folder)[name](seed), []

    def revise(component: str, candidate: Candidate, examples: list[Any]) -> str:
        reflections.append(component)
        return task.revise(component, candidate, examples)

    target, value = _WITHOUT.get(without, ("", None))
    with mock.patch(f"gepa_stoppers._evolution.{target}", value) if without else nullcontext():
        engine = _peer if search == "peer" else functools.partial(_ours, search)
        best = engine(task, revise, spend, seed)
    if not reflections:  # gepa logs its adapter's errors and goes on.
        raise RuntimeError(f"{search} made no proposal on {name}")
    return _Outcome(task.truth(best), len(reflections))


def _ours(search: str, task: Any, revise: Callable[..., str], spend: int, seed: int) -> Candidate:
    async def evaluate(candidate: Candidate, example: Any) -> Evaluation:
        return Evaluation(task.score(candidate, example), cost=1)

    async def propose(component: str, candidate: Candidate, trials: list[Any]) -> str:
        report_usage(cost=_REFLECTION)
        return revise(component, candidate, [trial.example for trial in trials])

    config = EvolutionConfig(
        search=search,
        max_iterations=NEVER,
        perfect_score=task.perfect_score,
        seed=seed,
        stop_callbacks={"max_cost": spend},
    )
    evolution = evolve(Task(task.seed, evaluate, propose), task.train, task.val, config=config)
    return run_sync(evolution).evolved_components


def _peer(task: Any, revise: Callable[..., str], spend: int, seed: int) -> Candidate:
    import gepa

    class Adapter:
        spent = 0

        def evaluate(self, batch, candidate, capture_traces=False):
            self.spent += len(batch)
            scores = [task.score(candidate, example) for example in batch]
            return gepa.EvaluationBatch(scores, scores, batch if capture_traces else None)

        def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
            records = [{"example": example} for example in eval_batch.trajectories]
            return dict.fromkeys(components_to_update, records)

        def propose_new_texts(self, candidate, reflective_dataset, components_to_update):
            [component] = components_to_update
            examples = [record["example"] for record in reflective_dataset[component]]
            self.spent += _REFLECTION
            return {component: revise(component, candidate, examples)}

    adapter = Adapter()
    return gepa.optimize(
        dict(task.seed),
        task.train,
        task.val,
        adapter=adapter,
        perfect_score=task.perfect_score or math.inf,
        seed=seed,
        logger=Namespace(log=lambda message: None),
        stop_callbacks=[lambda state: adapter.spent >= spend],
    ).best_candidate


class _OneText:
    perfect_score = 1

    def __init__(self, make: Callable[[int], Any], run: int) -> None:
        self._task = task = make(run)
        self.seed, self.train, self.val = {COMPONENT: task.seed}, task.train, task.val

    def score(self, candidate: Candidate, example: Any) -> float:
        return self._task.score(candidate[COMPONENT], example)

    def revise(self, component: str, candidate: Candidate, examples: list[Any]) -> str:
        return self._task.revise(candidate[component], examples)

    def truth(self, candidate: Candidate) -> float:
        return self._task.truth(candidate[COMPONENT])


@functools.cache
def _tasks(folder: Path | None) -> dict[str, Callable[[int], Any]]:
    given = runpy.run_path(str(folder / "tasks.py"))["TASKS"] if folder else {}
    tasks = {name: functools.partial(_OneText, make) for name, make in given.items()}
    return {**tasks, "briefings": Briefings}
