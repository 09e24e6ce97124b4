"""The arguments of `evolve`, checked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from .._errors import ConfigurationError
from .._journal.folder import RunFolder
from .._policy.builder import build_policy
from .._policy.observers import build_observers
from .._protocol import Need
from .._supervisor.past import Past
from .._supervisor.plan import digests_of, make_plan, rules_being_checked
from .._supervisor.run_dir import Identity, OpenRunDir, open_run_dir, read_past
from .config import EvolutionConfig
from .data import Data
from .excerpts import fields_of, layout_of
from .held_out import HeldOut
from .history import History
from .task import TaskLike, check_task

KIND = "evolution"
SUPPLIES: tuple[Need, ...] = ("score", "tokens", "cost")


class Job:
    def __init__(
        self,
        task: TaskLike,
        trainset: Iterable[Any],
        valset: Iterable[Any] | None,
        testset: Iterable[Any] | None,
        config: EvolutionConfig | None,
    ) -> None:
        check_task(task)
        self.task = task
        self.config = config = EvolutionConfig() if config is None else config
        if not isinstance(config, EvolutionConfig):
            raise ConfigurationError(f"config is an EvolutionConfig, not {type(config).__name__}")
        self.perfect_score: float | None = config.perfect_score
        if self.perfect_score is None:
            self.perfect_score = getattr(task, "perfect_score", None)
        self.data = Data(trainset, valset, testset, config.seed)
        listed = (
            config.observers if isinstance(config.observers, list | tuple) else [config.observers]
        )
        self.observers = build_observers([config.on_iteration, *listed], plugins=config.plugins)
        self.own_policy = build_policy(config.stop_callbacks, plugins=config.plugins)
        plan = make_plan(self.own_policy, self.observers, config.plugins, SUPPLIES, KIND)
        self.policy, self._rules = plan.policy, plan.rules
        self._folder = None if config.run_dir is None else RunFolder(config.run_dir)
        needs = self.policy.needs.union(*(a.run.limited_spend for a in plan.outside.admissions))
        self._checked_for: frozenset[Need] | None = None
        with self.being_checked():
            self.preflight_task(needs)

    @contextmanager
    def being_checked(self) -> Iterator[None]:
        token = rules_being_checked.set([self._rules])
        try:
            yield
        finally:
            rules_being_checked.reset(token)

    def preflight_task(self, needs: frozenset[Need]) -> None:
        """Again once the stoppers are set up, if a stored limit has turned out to need more."""
        if needs != self._checked_for:
            self._checked_for, task, data = needs, self.task, self.data
            for part in (task, task.evaluate, task.propose):
                if callable(check := getattr(part, "preflight", None)):
                    check(data.seen_examples if part is task.propose else data.examples, needs)

    def so_far(self) -> tuple[History, Past]:
        """What earlier attempts have done. Nothing is written."""
        history, past = History(self.task.components), Past()
        if self._folder is not None:
            past, _ = read_past(self._folder, self._identity, history.apply)
        self._apply_settings(history)
        return history, past

    @contextmanager
    def resumed_into(self, history: History) -> Iterator[OpenRunDir | None]:
        if self._folder is None:
            self._apply_settings(history)
            yield None
            return
        with open_run_dir(self._folder, self._identity, history.apply) as run_dir:
            history.paid.journal = run_dir.journal
            self._apply_settings(history)
            self._keep_excerpts(history)
            if history.best is not None:
                run_dir.past.correct_best_score(history.best.score)
            yield run_dir

    def _apply_settings(self, history: History) -> None:
        history.use_failure_score(self.config.failure_score)
        history.paid.use_testset(HeldOut(self.data.test_rows, self.data.left_out))

    def _keep_excerpts(self, history: History) -> None:
        layout = layout_of(self.data, self.perfect_score) if self.config.keep_examples else None
        if layout != history.examples_layout:
            rows = (*self.data.val_rows, *self.data.test_rows) if layout else ()
            fields = [fields_of(self.task, self.data.examples[row]) for row in rows]
            history.paid.write({"type": "examples", "layout": layout, "fields": fields})

    @cached_property
    def _identity(self) -> Identity:
        header = {"kind": KIND, "components": dict(self.task.components)}
        header |= {**self.data.fingerprints(), "search": self.config.search}
        digests = digests_of(getattr(self.task, "depends_on", None)) | self.data.digests()
        return Identity(header, digests)
