from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from gepa.core.result import GEPAResult
from gepa.core.state import GEPAState

from gepa_stoppers import ConfigurationError, Record, Stopped

from ._optimizer import Optimization, OptimizerBridge, finite


class Bridge(OptimizerBridge):
    """`with Bridge(policy) as stop: gepa.optimize(..., stop_callbacks=stop)`"""

    _kind = "gepa run"
    _state: GEPAState[Any, Any] | None = None
    _candidates: int

    @property
    def best(self) -> Any:
        """The last run's best candidate, also if gepa never returned. None before a baseline."""
        return self._state and GEPAResult.from_state(self._state).best_candidate

    def __call__(self, gepa_state: GEPAState[Any, Any]) -> bool:
        session = self._session
        with session.holding():
            if self._state is not None and self._state is not gepa_state:
                raise ConfigurationError("a bridge's block holds one optimization, not two")
            session.count_up_to(gepa_state.total_num_evals)
            scores = gepa_state.program_full_scores_val_set
            if self._state is None:
                self._state = gepa_state
                session.halted |= session.baseline(max(scores))
            else:
                record = self._record(gepa_state, scores[self._candidates :])
                session.record(record, candidates_count=len(scores))
            self._candidates = len(scores)
        return session.halted

    @contextmanager
    def _supervised(self) -> Iterator[Optimization]:
        self._state, self._candidates = None, 0
        with super()._supervised() as session:
            try:
                yield session
            except Stopped:
                if self._state is not None:
                    session.count_up_to(self._state.total_num_evals)
                raise
            if self._state is None:
                raise ConfigurationError("the policy was never asked: give it as stop_callbacks")

    def _record(self, state: GEPAState[Any, Any], new_scores: list[float]) -> Record:
        last = self._session.run.state
        if not new_scores:
            score = _minibatch_mean(state.full_program_trace[-1])
            return Record(iteration_number=last.iteration + 1, score=score)
        score = finite(best := max(new_scores))
        return Record(
            iteration_number=last.iteration + 1,
            score=score,
            accepted=score is not None and score > last.best_score,
            candidate_id=str(self._candidates + new_scores.index(best)),
        )


def _minibatch_mean(trace: dict[str, Any]) -> float | None:
    """The score of a mutation or a merge that did not reach the valset, if one was tried."""
    scores = trace.get("new_subsample_scores") or trace.get("new_program_subsample_scores")
    return finite(fmean(scores)) if scores else None
