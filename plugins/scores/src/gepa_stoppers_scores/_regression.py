from __future__ import annotations

from collections import deque
from typing import Annotated

from pydantic import Field

from gepa_stoppers import Number, Stopper, StopperState, validated

from ._window import Window


class RegressionStopper(Stopper):
    """Stop when the latest score is lower than it was a window ago. Mostly, prefer plateau.

    Latest scores include rejected proposals, so the series is noisy even in a healthy run.
    """

    needs = ("score",)

    @validated
    def __init__(
        self,
        window: Window = 3,
        *,
        min_delta: Annotated[Number, Field(ge=0, description="The drop to tolerate.")] = 0.0,
    ) -> None:
        self.window = window
        self.min_delta = min_delta
        self._scores: deque[float] = deque(maxlen=window + 1)

    def setup(self) -> None:
        self._scores.clear()

    def __call__(self, state: StopperState) -> bool:
        if state.deferred:  # The score is of a few examples, which were chosen for being hard.
            return False
        self._scores.append(state.best_score if state.latest_score is None else state.latest_score)
        if len(self._scores) <= self.window:
            return False
        return self._scores[-1] < self._scores[0] - self.min_delta

    def explain(self, state: StopperState) -> str:
        if len(self._scores) <= self.window:
            return f"has {len(self._scores)} of the {self.window + 1} scores that it compares"
        then, now = self._scores[0], self._scores[-1]
        return f"score went from {then:g} to {now:g} over a window of {self.window}"
