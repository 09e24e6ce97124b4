from __future__ import annotations

import math
from collections import deque
from typing import Annotated

from pydantic import Field

from gepa_stoppers import Count, Number, Stopper, StopperState, validated

# A score is kept for each iteration in a window, so there is a limit to how long one can be.
_Window = Annotated[Count, Field(le=1_000_000, description="How many iterations to look back.")]


class ScoreThresholdStopper(Stopper):
    """Stop when the best score reaches a threshold."""

    needs = ("score",)

    @validated
    def __init__(
        self, threshold: Annotated[Number, Field(description="The mean score to reach.")]
    ) -> None:
        self.threshold = threshold

    def __call__(self, state: StopperState) -> bool:
        return state.best_score >= self.threshold

    def explain(self, state: StopperState) -> str:
        if state.best_score == -math.inf:
            return f"no score yet, aiming for {self.threshold:g}"
        verb = "reached" if self(state) else "is below"
        return f"best score {state.best_score:g} {verb} {self.threshold:g}"


class PlateauStopper(Stopper):
    """Stop when the best score has not gained min_delta over a window of iterations."""

    needs = ("score",)

    @validated
    def __init__(
        self,
        window: _Window = 20,
        min_delta: Annotated[
            Number, Field(ge=0, description="The least gain that counts. With 0, any does.")
        ] = 0.0,
    ) -> None:
        self.window = window
        self.min_delta = min_delta
        self._bests: deque[float] = deque(maxlen=window + 1)

    def setup(self) -> None:
        self._bests.clear()

    def __call__(self, state: StopperState) -> bool:
        if state.best_score > -math.inf and not state.deferred:
            self._bests.append(state.best_score)
        return self._flat_for() >= self.window

    def explain(self, state: StopperState) -> str:
        gain = f"gain of {self.min_delta:g}" if self.min_delta else "gain"
        return f"no {gain} for {self._flat_for()} of {self.window} iterations"

    def used(self, state: StopperState) -> float:
        return self._flat_for() / self.window

    def _flat_for(self) -> int:
        """The longest stretch, ending now, over which the best score gained too little."""
        bests = list(self._bests)  # A copy, since a progress display reads from its own thread.
        for age, then in zip(range(len(bests) - 1, -1, -1), bests, strict=True):
            gain = bests[-1] - then
            if gain <= 0 or (gain < self.min_delta and not math.isclose(gain, self.min_delta)):
                return age
        return 0


class RegressionStopper(Stopper):
    """Stop when the latest score is lower than it was a window ago. Mostly, prefer plateau.

    Latest scores include rejected proposals, so the series is noisy even in a healthy run.
    """

    needs = ("score",)

    @validated
    def __init__(
        self,
        window: _Window = 3,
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
