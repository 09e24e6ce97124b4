"""The way in: checks everything, resumes what there is, and runs the engine under supervision."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .._errors import ConfigurationError
from .._journal import lines
from .._journal.folder import RunFolder, StopRequest
from .._journal.lines import Fact
from .._journal.progress import Progress
from .._journal.writer import open_journal
from .._policy.tree import NamedStopper, Policy
from .._supervisor.attempt import Attempt, Plan
from .._supervisor.supervisor import make_plan, supervise
from .._tasks import background, scope_is_cancelled
from .config import EvolutionConfig
from .crew import Crew
from .data import Data
from .engine import Engine
from .history import History
from .result import EvolutionResult
from .stall import NoProgress
from .task import TaskLike, check_task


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
    setting = _Setting(task, trainset, valset, config)
    data, config, history = setting.data, setting.config, setting.history
    with setting.attempt() as attempt:
        try:
            async with supervise(attempt) as run, background() as spawn:
                crew = Crew(task.evaluate, data, config, run, spawn)
                await Engine(task, data, config, history, run, crew).evolve()
        except (KeyboardInterrupt, asyncio.CancelledError) as interruption:
            if history.best is None or attempt.run.result is None or scope_is_cancelled():
                raise
            if isinstance(interruption, asyncio.CancelledError):
                _uncancel()
    assert isinstance(attempt.run.result, EvolutionResult)
    return attempt.run.result


def preflight(
    task: TaskLike,
    trainset: Iterable[Any],
    valset: Iterable[Any] | None = None,
    *,
    config: EvolutionConfig | None = None,
) -> Policy:
    """Make every check that `evolve` would, spending and writing nothing. Gives the policy."""
    setting = _Setting(task, trainset, valset, config)
    if setting.folder is not None and setting.folder.journal.exists():
        lines.read(setting.folder.journal, setting.recall)
    return setting.plan.policy


class _Setting:
    def __init__(
        self,
        task: TaskLike,
        trainset: Iterable[Any],
        valset: Iterable[Any] | None,
        config: EvolutionConfig | None,
    ) -> None:
        check_task(task)
        self.config = config = EvolutionConfig() if config is None else config
        if not isinstance(config, EvolutionConfig):
            raise ConfigurationError(f"config is an EvolutionConfig, not {type(config).__name__}")
        self.data = Data(trainset, valset, config.seed)
        self.history = History(task.components)
        self.folder = None if config.run_dir is None else RunFolder(config.run_dir)
        self._past = Progress()
        observers = config.observers
        listed = observers if isinstance(observers, list | tuple) else [observers]
        self.plan = make_plan(
            config.stop_callbacks,
            [config.on_iteration, *listed],
            config.plugins,
            supplies=("score", "tokens", "cost"),
            kind="evolution",
            summarize=self.history.summarize,
        )
        outside = [gate.limited_spend for gate in self.plan.outside.gates]
        for part in (task, task.evaluate, task.propose):
            if callable(check := getattr(part, "preflight", None)):
                check(self.data.examples, self.plan.policy.needs.union(*outside))

    @contextmanager
    def attempt(self) -> Iterator[Attempt]:
        history = self.history
        built_in = [NamedStopper("no_progress", NoProgress())]
        if self.folder is None:
            history.use_failure_score(self.config.failure_score)
            yield Attempt(self._plan_with(built_in))
            return
        built_in.append(NamedStopper("stop_request", StopRequest(self.folder)))
        with open_journal(self.folder, self._header(), self.recall) as journal:
            history.journal = journal
            history.use_failure_score(self.config.failure_score)
            if history.best is not None:
                last = self._past.boundaries[-1]
                self._past.boundaries[-1] = replace(last, best_score=history.best.score)
            yield Attempt(self._plan_with(built_in), journal, self._past)

    def recall(self, fact: Fact) -> None:
        if fact["type"] == "header":
            self._check_same_run(fact)
        self._past.apply(fact)
        self.history.apply(fact)

    def _plan_with(self, leaves: list[NamedStopper]) -> Plan:
        return replace(self.plan, policy=Policy("any", (*self.plan.policy.children, *leaves)))

    def _header(self) -> Fact:
        return {"components": self.history.seed, **self.data.fingerprints()}

    def _check_same_run(self, header: Fact) -> None:
        for key, value in self._header().items():
            if header[key] != value:
                what = "seed candidate" if key == "components" else key
                raise ConfigurationError(
                    f"{self.config.run_dir} holds a run with another {what}. "
                    f"Restore the {what} to resume it, or use a new run_dir."
                )


def _uncancel() -> None:
    """asyncio asks this of code that does not let a cancellation go on."""
    if asyncio._get_running_loop() is not None and (task := asyncio.current_task()):
        task.uncancel()
