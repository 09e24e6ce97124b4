"""A policy as a callback of `Study.optimize`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from gepa_stoppers import ConfigurationError, Stopped

from ._extras import needs_extra
from ._meter import Prices
from ._optimizer import Optimization, OptimizerBridge, finite

with needs_extra("optuna"):
    from optuna.study import Study, StudyDirection
    from optuna.trial import FrozenTrial, Trial, TrialState

__all__ = ["Bridge"]


class Bridge(OptimizerBridge):
    """`with Bridge(policy, study) as stop: study.optimize(objective, callbacks=[stop])`

    A trial is one iteration and one evaluation. Stoppers take a higher score to be better, so a
    minimizing study's is minus its value. `score` gives a complete trial's score in place of that.
    """

    _kind = "Optuna study"

    def __init__(
        self,
        policy: object,
        study: Study,
        *,
        score: Callable[[FrozenTrial], float | None] | None = None,
        prices: Prices | None = None,
        observers: object = None,
        plugins: Iterable[object] = (),
    ) -> None:
        super().__init__(policy, prices=prices, observers=observers, plugins=plugins)
        if score is None and len(study.directions) > 1 and "score" in self._checked.needs:
            raise ConfigurationError(
                "the policy needs one score, but the study has several objectives. "
                "Give score=, a function of the trial."
            )
        self._study = study
        self._directions = study.directions
        self._score = score or self._value
        self._one_at_a_time = threading.Lock()

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        session = self._session
        with self._one_at_a_time, session.holding():
            session.run.report(evaluations=1)
            score = self._score(trial) if trial.state == TrialState.COMPLETE else None
            trials = session.run.state.iteration + 1
            session.record(score=finite(score), candidates_count=trials)
        if session.halted:
            study.stop()

    @contextmanager
    def _supervised(self) -> Iterator[Optimization]:
        before = len(self._study.get_trials(deepcopy=False))
        with super()._supervised() as session, _Trials(self._study).failed_at_a_stop():
            yield session
            asked = session.run.state.total_evaluations
            if not asked and len(self._study.get_trials(deepcopy=False)) > before:
                raise ConfigurationError("the policy was never asked: give it in callbacks")

    def _value(self, trial: FrozenTrial) -> float | None:
        if len(self._directions) > 1 or trial.value is None:
            return None
        return -trial.value if self._directions[0] == StudyDirection.MINIMIZE else trial.value


class _Trials:
    """Optuna leaves a trial running if the meter refuses its call. Other workers' are not ours."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._numbers: list[int] = []

    def ask(self, *args: Any, **kwargs: Any) -> Trial:
        trial = type(self._study).ask(self._study, *args, **kwargs)
        self._numbers.append(trial.number)
        return trial

    @contextmanager
    def failed_at_a_stop(self) -> Iterator[None]:
        vars(self._study)["ask"] = self.ask  # Nothing else tells of a trial before it ends.
        try:
            yield
        except Stopped:
            for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
                if trial.number in self._numbers:
                    self._study.tell(trial.number, state=TrialState.FAIL)
            raise
        finally:
            del vars(self._study)["ask"]
