from __future__ import annotations

import math
from typing import Annotated

from pydantic import Field

from gepa_stoppers import Number, Stopper, StopperState, validated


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
