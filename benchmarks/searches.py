"""Runs each search on a task whose true scores are known, and logs what it waited for.

A folder's tasks.py has `TASKS`, in which each name gives a function of the run's number. That
makes a task of one text, with `seed`, `train`, `val`, `score(text, example)`,
`revise(text, examples)` and `truth(text)`.
"""

import asyncio
import functools
import math
import runpy
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gepa_stoppers import Evaluation, EvolutionConfig, Task, evolve, report_usage, run_sync

from .briefings import Briefings, Candidate
from .workload import COMPONENT, NEVER

REFLECTION = 10
"""What one costs, and how long it takes. For an evaluation, each is 1."""
PARALLEL_PROPOSALS = 4
Search = Literal["default", "adaptive", "gepa", "peer", "parallel peer"]
"""The second and third have no `patience`, so that they use the whole spend, as the peer does."""


@dataclass
class Log:
    batches: list[int] = field(default_factory=list)
    """The size of each group of evaluations that could run at once."""
    reflections: int = 0
    rounds: int = 0
    """Of reflections, which run at once within a round."""
    bests: list[tuple[int, int, Candidate]] = field(default_factory=list)
    """Each new best, with the numbers of batches and rounds that it took."""

    @property
    def spent(self) -> int:
        return sum(self.batches) + REFLECTION * self.reflections

    def note_best(self, candidate: Candidate) -> None:
        if not self.bests or self.bests[-1][2] != candidate:
            self.bests.append((len(self.batches), self.rounds, dict(candidate)))

    def waited(self, at_once: int, batches: int, rounds: int) -> int:
        """The time that the first `batches` and `rounds` take."""
        return (
            sum(math.ceil(size / at_once) for size in self.batches[:batches]) + REFLECTION * rounds
        )


def run(task: Any, search: Search, spend: int, seed: int) -> Log:
    log = Log()
    if search.endswith("peer"):
        _peer(task, log, spend, seed, PARALLEL_PROPOSALS if search == "parallel peer" else 1)
    else:
        settings = {} if search == "default" else {"search": search, "patience": 0}
        _ours(task, log, spend, seed, settings)
    if not log.reflections:  # gepa logs its adapter's errors and goes on.
        raise RuntimeError(f"{search} made no proposal")
    return log


def _ours(task: Any, log: Log, spend: int, seed: int, settings: dict[str, Any]) -> None:
    running, last_scored = 0, task.seed

    async def evaluate(candidate: Candidate, example: Any) -> Evaluation:
        nonlocal running, last_scored
        if not running:
            log.batches.append(0)
        log.batches[-1] += 1
        running += 1
        await asyncio.sleep(0)  # The rest of its batch starts.
        running -= 1
        last_scored = candidate
        return Evaluation(task.score(candidate, example), cost=1)

    async def propose(component: str, candidate: Candidate, trials: list[Any]) -> str:
        report_usage(cost=REFLECTION)
        log.reflections += 1
        log.rounds += 1
        return task.revise(component, candidate, [trial.example for trial in trials])

    async def on_iteration(record: Any, candidate_id: str | None) -> None:
        if record.accepted:  # Its validation is the last that an iteration does.
            log.note_best(last_scored)

    log.note_best(task.seed)
    config = EvolutionConfig(
        **settings,
        max_concurrent_evals=NEVER,
        on_iteration=on_iteration,
        perfect_score=task.perfect_score,
        seed=seed,
        stop_callbacks={"max_cost": spend},
    )
    evolution = evolve(Task(task.seed, evaluate, propose), task.train, task.val, config=config)
    log.note_best(run_sync(evolution).evolved_components)


def _peer(task: Any, log: Log, spend: int, seed: int, proposals: int) -> None:
    import gepa
    from gepa.proposer.reflective_mutation.reflection_lm import ReflectionProposal
    from gepa.strategies.proposal_sampling import IndependentSampling

    class Adapter:
        propose_new_texts = None

        def evaluate(self, batch, candidate, capture_traces=False):
            return self.batch_evaluate([(candidate, batch)])[0]

        def batch_evaluate(self, items):
            log.batches.append(sum(len(batch) for _, batch in items))
            scored = (([task.score(text, each) for each in batch], batch) for text, batch in items)
            return [gepa.EvaluationBatch(scores, scores, batch) for scores, batch in scored]

        def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
            records = [{"example": example} for example in eval_batch.trajectories]
            return dict.fromkeys(components_to_update, records)

    class Reflection:
        def reflect(self, candidate, reflective_dataset, components_to_update):
            [component] = components_to_update
            examples = [record["example"] for record in reflective_dataset[component]]
            log.reflections += 1
            return ReflectionProposal(
                {component: task.revise(component, candidate, examples)}
            ), self

        def reflect_many(self, jobs):
            log.rounds += 1
            return [self.reflect(*job) for job in jobs]

    def is_spent(state):
        scores = state.program_full_scores_val_set
        log.note_best(state.program_candidates[scores.index(max(scores))])
        return log.spent >= spend

    log.note_best(task.seed)
    result = gepa.optimize(
        dict(task.seed),
        task.train,
        task.val,
        adapter=Adapter(),
        reflection_strategy=Reflection(),
        sampling_strategy=IndependentSampling(proposals),
        perfect_score=task.perfect_score or math.inf,
        seed=seed,
        logger=Namespace(log=lambda message: None),
        stop_callbacks=[is_spent],
    )
    log.note_best(result.best_candidate)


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
def tasks(folder: Path | None) -> dict[str, Callable[[int], Any]]:
    given = runpy.run_path(str(folder / "tasks.py"))["TASKS"] if folder else {}
    one_text = {name: functools.partial(_OneText, make) for name, make in given.items()}
    return {**one_text, "briefings": Briefings}
