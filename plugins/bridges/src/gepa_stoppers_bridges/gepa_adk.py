"""A policy in gepa-adk's `EvolutionConfig`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gepa_stoppers import ConfigurationError, Record

from ._extras import needs_extra
from ._meter import Prices
from ._optimizer import Optimization, OptimizerBridge, finite

with needs_extra("gepa-adk", python="3.12"):
    from gepa_adk import EvolutionConfig, IterationRecord
    from gepa_adk.domain.stopper import StopperState

    from ._adk.calls import ADK_CALLS

__all__ = ["Bridge"]


class Bridge(OptimizerBridge):
    """`with Bridge(policy, config) as stop: await evolve(agent, trainset, config=stop.config)`"""

    _kind = "gepa-adk run"

    def __init__(
        self,
        policy: object,
        config: EvolutionConfig,
        *,
        prices: Prices | None = None,
        observers: object = None,
        plugins: Iterable[object] = (),
    ) -> None:
        super().__init__(policy, prices=prices, observers=observers, plugins=plugins)
        for leaf in self._checked.leaves:
            if "score" in leaf.needs and config.acceptance_metric != "mean":
                raise ConfigurationError(
                    f"{leaf.name} needs mean scores, but gepa-adk adds them up. "
                    'Set acceptance_metric="mean" in its config.'
                )
        self._config = config
        self.best: dict[str, str] | None = None
        """The texts in which the last run's best differs from the seed. None before a baseline."""

    @property
    def config(self) -> EvolutionConfig:
        """A copy of the config with the policy added. Its own callbacks are kept."""
        if self._open is None:
            raise self._outside_block()
        self._config_taken = True
        stoppers = [self._should_stop, *self._config.stop_callbacks]
        return replace(self._config, stop_callbacks=stoppers, on_iteration=self._on_iteration)

    @contextmanager
    def _supervised(self) -> Iterator[Optimization]:
        self._unrecorded: IterationRecord | None = None
        self._config_taken = False
        self._changes: dict[str | None, dict[str, str]] = {}
        self.best = None
        with super()._supervised() as session, ADK_CALLS.using(self._meter):
            try:
                yield session
            except AssertionError:
                # gepa-adk gathers the meter's refusal as a result, and asserts that it is a tuple.
                with session.run.work(evaluations=0):  # If there was one, this is refused too.
                    pass
                raise
            if not self._config_taken:
                raise ConfigurationError("the policy was never asked: give gepa-adk stop.config")
            # On reaching max_iterations or patience, gepa-adk shows its stoppers nothing.
            if last := self._unrecorded:
                session.run.report(evaluations=last.rows_evaluated or 0)
                session.run.record(_record(last))

    def _on_iteration(self, record: IterationRecord, candidate_id: str | None) -> Any:
        if self._open is None:  # Here, since gepa-adk swallows what a stopper raises.
            raise self._outside_block()
        self._unrecorded = record
        changes = self._changes.get(record.parent_ids[0], {}) if record.parent_ids else {}
        changes = changes | {record.evolved_component: record.component_text}
        self._changes.setdefault(candidate_id, changes)
        if record.accepted:
            self.best = changes
        own = self._config.on_iteration
        return own(record, candidate_id) if own else None

    def _should_stop(self, state: StopperState) -> bool:
        session = self._session
        last, self._unrecorded = self._unrecorded, None
        with session.holding():
            if last is None and session.run.state.total_evaluations:
                raise ConfigurationError("a bridge's block holds one optimization, not two")
            session.count_up_to(state.total_evaluations)
            if last is None:
                self.best = {}
                session.halted |= session.baseline(state.best_score)
            else:
                # A merge can raise the best score in an iteration whose record does not show it.
                record = _record(last)
                if state.best_score > session.run.state.best_score:
                    record = replace(record, score=state.best_score, accepted=True)
                session.record(record, candidates_count=state.candidates_count)
        return session.halted


def _record(theirs: IterationRecord) -> Record:
    return Record(
        iteration_number=theirs.iteration_number,
        score=finite(theirs.score),
        accepted=theirs.accepted,
        candidate_id=theirs.candidate_id,
    )
