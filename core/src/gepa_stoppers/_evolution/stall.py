from __future__ import annotations

from .._protocol import Stopper, StopperState

_ITERATIONS = 100


class NoProgress(Stopper):
    """Ends a run that only goes over what it knows, and so would never use up a budget."""

    def __init__(self) -> None:
        self._evaluations = self._since = 0

    def __call__(self, state: StopperState, /) -> bool:
        if state.total_evaluations != self._evaluations:
            self._evaluations, self._since = state.total_evaluations, state.iteration
        return self._stalled(state)

    def explain(self, state: StopperState) -> str:
        if self._stalled(state):
            return f"{_ITERATIONS} iterations in a row found nothing new to evaluate"
        return ""

    def _stalled(self, state: StopperState) -> bool:
        return state.iteration - self._since >= _ITERATIONS
