"""The way in: checks everything, resumes what there is, and runs the engine under supervision."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .._concurrency.tasks import scope_is_cancelled
from .._policy.tree import Policy
from .._results import Result
from .._run import Supervisor
from .config import EvolutionConfig
from .engine import Engine
from .estimating import Estimate, estimate_of
from .examples import ScoredPair, seed_and_best
from .history import History
from .job import KIND, SUPPLIES, Job
from .limits import limits_of
from .result import EvolutionResult
from .steps import Steps
from .task import TaskLike

_log = logging.getLogger("gepa_stoppers")


async def evolve(
    task: TaskLike,
    trainset: Iterable[Any],
    valset: Iterable[Any] | None = None,
    *,
    testset: Iterable[Any] | None = None,
    config: EvolutionConfig | None = None,
) -> EvolutionResult:
    """Evolve the task's components until something stops the run, and give the best found.

    The seed and the best are compared on `testset`, which the search never sees.

    Once the baseline is scored, Ctrl+C and an asyncio cancellation also give a result. An enclosing
    anyio or trio cancel scope propagates.
    """
    job = Job(task, trainset, valset, testset, config)
    config, history = job.config, History(task.components)
    results: list[EvolutionResult] = []

    def summarize(result: Result) -> EvolutionResult:
        results.append(history.summarize(result))
        return results[0]

    with job.resumed_into(history):
        with job.plan.in_force():
            expected = estimate_of(job, history)
        for warning in expected.warnings:
            _log.warning("%s", warning)
        limits = limits_of(job.max_iterations, job.patience)
        supervisor = Supervisor(
            Policy("any", (*job.own_policy.children, *limits), job.own_policy.settings),
            run_dir=job.run_dir,
            observers=job.observers,
            plugins=config.plugins,
            supplies=SUPPLIES,
            kind=KIND,
            summarize=summarize,
            has_last_work=bool(job.data.test_rows),
        )
        run = None
        try:
            async with supervisor as run:
                job.preflight_task(run.needs)
                await Engine(Steps(job, history, run), run).evolve()
        except (KeyboardInterrupt, asyncio.CancelledError) as interruption:
            if (
                history.best is None
                or not results
                or scope_is_cancelled()
                or (run and run.is_cut_off)
            ):
                raise
            if isinstance(interruption, asyncio.CancelledError):
                _uncancel()
        return replace(results[0], examples=tuple(seed_and_best(history)))


def preflight(
    task: TaskLike,
    trainset: Iterable[Any],
    valset: Iterable[Any] | None = None,
    *,
    testset: Iterable[Any] | None = None,
    config: EvolutionConfig | None = None,
) -> Policy:
    """Make every check that `evolve` would, spending and writing nothing. Gives the policy."""
    job = Job(task, trainset, valset, testset, config)
    job.so_far()
    return job.plan.policy


def estimate(
    task: TaskLike,
    trainset: Iterable[Any],
    valset: Iterable[Any] | None = None,
    *,
    testset: Iterable[Any] | None = None,
    config: EvolutionConfig | None = None,
) -> Estimate:
    """What `evolve` would use, and what its limits would buy. Spends and writes nothing."""
    job = Job(task, trainset, valset, testset, config)
    with job.plan.in_force():
        return estimate_of(job, job.so_far())


def scored_pairs(
    task: TaskLike,
    trainset: Iterable[Any],
    valset: Iterable[Any] | None = None,
    *,
    testset: Iterable[Any] | None = None,
    config: EvolutionConfig | None = None,
) -> list[ScoredPair]:
    """The scores that the `run_dir` has of the seed and the pool. It makes `preflight`'s checks."""
    return Job(task, trainset, valset, testset, config).scored_pairs()


def _uncancel() -> None:
    """asyncio asks this of code that does not let a cancellation go on."""
    if asyncio._get_running_loop() is not None and (task := asyncio.current_task()):
        task.uncancel()
