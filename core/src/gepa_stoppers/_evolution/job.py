"""The arguments of `evolve`, checked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

from .._errors import ConfigurationError
from .._journal import lines
from .._journal.lines import Fact
from .._json import fingerprints
from .._policy.builder import build_policy
from .._policy.observers import build_observers
from .._protocol import Need
from .._run import RunDir, Supervisor
from .cache import read_usage
from .config import EvolutionConfig
from .data import Data
from .examples import ScoredPair, fields_of, layout_of
from .history import History
from .limits import iterations_and_patience
from .task import TaskLike, check_task
from .testset import HeldOut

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
        self.task = task
        self.config = config = EvolutionConfig() if config is None else config
        if not isinstance(config, EvolutionConfig):
            raise ConfigurationError(f"config is an EvolutionConfig, not {type(config).__name__}")
        check_task(task, config.plugins)
        self.run_dir = None if config.run_dir is None else RunDir(config.run_dir)
        header = self.run_dir.header if self.run_dir else None
        if callable(use_format := getattr(task, "use_format", None)):
            use_format(header["version"] if header else lines.VERSION)
        self.search = _search_of(config, header)
        self.perfect_score: float | None = config.perfect_score
        if self.perfect_score is None:
            self.perfect_score = getattr(task, "perfect_score", None)
        self.data = Data(trainset, valset, testset, config.seed, getattr(task, "input_of", None))
        listed = (
            config.observers if isinstance(config.observers, list | tuple) else [config.observers]
        )
        self.observers = build_observers([config.on_iteration, *listed], plugins=config.plugins)
        self.own_policy = build_policy(config.stop_callbacks, plugins=config.plugins)
        self.max_iterations, self.patience = iterations_and_patience(config, self.own_policy)
        self.plan = Supervisor(
            self.own_policy,
            observers=self.observers,
            plugins=config.plugins,
            supplies=SUPPLIES,
            kind=KIND,
        ).plan()
        self._checked_for: frozenset[Need] | None = None
        with self.plan.in_force():
            self.preflight_task(self.plan.needs)

    def preflight_task(self, needs: frozenset[Need]) -> None:
        """Again once the stoppers are set up, if a stored limit has turned out to need more."""
        if needs != self._checked_for:
            self._checked_for, task, data = needs, self.task, self.data
            for part in (task, task.evaluate, task.propose):
                if callable(check := getattr(part, "preflight", None)):
                    check(data.seen_examples if part is task.propose else data.examples, needs)

    def so_far(self) -> History:
        """What earlier attempts have done. Nothing is written."""
        history = History(self.task.components)
        if self.run_dir is not None:
            self.run_dir.read(*self._identity, history.apply)
        self._apply_settings(history)
        return history

    def scored_pairs(self) -> list[ScoredPair]:
        history, evaluated = History(self.task.components), []

        def visit(fact: Fact, offset: int) -> None:
            history.apply(fact, offset)
            if fact["type"] == "evaluated" and fact["score"] is not None:
                cost = read_usage(fact).cost
                evaluated.append((fact["row"], fact["candidate_id"], fact["score"], cost))

        if self.run_dir is None:
            return []
        self.run_dir.read(*self._identity, visit)
        known = {history.seed.id: history.seed, **history.pool.members}
        examples, is_priced = self.data.examples, self.run_dir.has_known_cost
        return [
            ScoredPair(known[key].components, examples[row], score, cost if is_priced else None)
            for row, key, score, cost in sorted(evaluated)
            if key in known and row < len(examples)  # A testset may have been taken away.
        ]

    @contextmanager
    def resumed_into(self, history: History) -> Iterator[None]:
        run_dir = self.run_dir
        with run_dir.opened(*self._identity, history.apply) if run_dir else nullcontext():
            if run_dir is not None:
                history.paid.run_dir, history.paid.read_at = run_dir, run_dir.fact_at
            self._apply_settings(history)
            self._keep_excerpts(history)
            if run_dir is not None and history.best is not None:
                run_dir.correct_best_score(history.best.score)
            yield

    def _apply_settings(self, history: History) -> None:
        history.use_failure_score(self.config.failure_score)
        data, held_out = self.data, HeldOut()
        if data.test_rows:
            held_out = HeldOut(data.test_rows, data.left_out, self.perfect_score, data.test_inputs)
        history.paid.use_testset(held_out)

    def _keep_excerpts(self, history: History) -> None:
        layout = layout_of(self.data, self.perfect_score) if self.config.keep_examples else None
        if layout != history.examples["layout"]:
            rows = (*self.data.val_rows, *self.data.test_rows) if layout else ()
            fields = [fields_of(self.task, self.data.examples[row]) for row in rows]
            history.examples = {"type": "examples", "layout": layout, "fields": fields}
            history.paid.write(history.examples)

    @cached_property
    def _identity(self) -> tuple[Fact, dict[str, str]]:
        header = {"kind": KIND, "components": dict(self.task.components)}
        header |= {**self.data.fingerprints(), "search": self.search}
        depends_on = fingerprints(getattr(self.task, "depends_on", None))
        return header, depends_on | self.data.digests()


def _search_of(config: EvolutionConfig, header: Fact | None) -> str:
    if "search" in config.model_fields_set:
        return config.search
    if header and "search" in header:
        return str(header["search"])
    # Only the gepa search has a choice of parents.
    return "gepa" if "candidate_selector" in config.model_fields_set else config.search
