"""The way in: checks everything, resumes what there is, and runs the engine under supervision."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from .._concurrency.tasks import scope_is_cancelled
from .._errors import ConfigurationError
from .._journal.folder import RunFolder
from .._policy.builder import build_policy
from .._policy.observers import build_observers
from .._policy.tree import Policy
from .._protocol import Need
from .._results import Result
from .._supervisor.context import is_cut_off
from .._supervisor.past import Identity, OpenRunDir, open_run_dir, read_past
from .._supervisor.plan import digests_of, make_plan
from .._supervisor.supervisor import Supervisor
from .config import EvolutionConfig
from .data import Data
from .engine import Engine
from .history import History
from .limits import limits_of
from .result import EvolutionResult
from .task import TaskLike, check_task

KIND = "evolution"
_SUPPLIES: tuple[Need, ...] = ("score", "tokens", "cost")


async def evolve(
    task: TaskLike,
    trainset: Iterable[Any],
    valset: Iterable[Any] | None = None,
    *,
    config: EvolutionConfig | None = None,
) -> EvolutionResult:
    """Evolve the task's components until something stops the run, and give the best found.

    Once the baseline is scored, Ctrl+C and an asyncio cancellation also give a result. An enclosing
    anyio or trio cancel scope propagates.
    """
    job = _Job(task, trainset, valset, config)
    config, history = job.config, History(task.components)
    results: list[EvolutionResult] = []

    def summarize(result: Result) -> EvolutionResult:
        results.append(history.summarize(result))
        return results[0]

    with job.resumed_into(history) as run_dir:
        supervisor = Supervisor(
            Policy("any", (*job.own_policy.children, *limits_of(config))),
            run_dir=run_dir,
            observers=job.observers,
            plugins=config.plugins,
            supplies=_SUPPLIES,
            kind=KIND,
            summarize=summarize,
        )
        try:
            async with supervisor as run:
                await Engine(task, job.data, config, history, run).evolve()
        except (KeyboardInterrupt, asyncio.CancelledError) as interruption:
            if history.best is None or not results or scope_is_cancelled() or is_cut_off():
                raise
            if isinstance(interruption, asyncio.CancelledError):
                _uncancel()
    return results[0]


def preflight(
    task: TaskLike,
    trainset: Iterable[Any],
    valset: Iterable[Any] | None = None,
    *,
    config: EvolutionConfig | None = None,
) -> Policy:
    """Make every check that `evolve` would, spending and writing nothing. Gives the policy."""
    job = _Job(task, trainset, valset, config)
    if job.folder is not None:
        read_past(job.folder, job.identity, History(task.components).apply)
    return job.policy


class _Job:
    """The arguments of `evolve`, checked."""

    def __init__(
        self,
        task: TaskLike,
        trainset: Iterable[Any],
        valset: Iterable[Any] | None,
        config: EvolutionConfig | None,
    ) -> None:
        check_task(task)
        self._task = task
        self.config = config = EvolutionConfig() if config is None else config
        if not isinstance(config, EvolutionConfig):
            raise ConfigurationError(f"config is an EvolutionConfig, not {type(config).__name__}")
        self.data = Data(trainset, valset, config.seed)
        self.folder = None if config.run_dir is None else RunFolder(config.run_dir)
        listed = (
            config.observers if isinstance(config.observers, list | tuple) else [config.observers]
        )
        self.observers = build_observers([config.on_iteration, *listed], plugins=config.plugins)
        self.own_policy = build_policy(config.stop_callbacks, plugins=config.plugins)
        plan = make_plan(self.own_policy, self.observers, config.plugins, _SUPPLIES, KIND)
        self.policy = plan.policy
        outside = [each.run.limited_spend for each in plan.outside.admissions]
        for part in (task, task.evaluate, task.propose):
            if callable(check := getattr(part, "preflight", None)):
                check(self.data.examples, self.policy.needs.union(*outside))

    @cached_property
    def identity(self) -> Identity:
        header = {"components": dict(self._task.components), **self.data.fingerprints()}
        digests = digests_of(getattr(self._task, "depends_on", None)) | self.data.digests()
        return Identity(header, digests)

    @contextmanager
    def resumed_into(self, history: History) -> Iterator[OpenRunDir | None]:
        if self.folder is None:
            history.use_failure_score(self.config.failure_score)
            yield None
            return
        with open_run_dir(self.folder, self.identity, history.apply) as run_dir:
            history.journal = run_dir.journal
            history.use_failure_score(self.config.failure_score)
            if history.best is not None:
                run_dir.past.correct_best_score(history.best.score)
            yield run_dir


def _uncancel() -> None:
    """asyncio asks this of code that does not let a cancellation go on."""
    if asyncio._get_running_loop() is not None and (task := asyncio.current_task()):
        task.uncancel()
