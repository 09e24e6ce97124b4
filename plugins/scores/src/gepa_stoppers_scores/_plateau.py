from __future__ import annotations

import math
from collections import deque
from typing import Annotated

from pydantic import Field

from gepa_stoppers import Number, Stopper, StopperState, validated

from ._window import Window


class PlateauStopper(Stopper):
    """Stop when the best score has not gained min_delta over a window of iterations."""

    needs = ("score",)

    @validated
    def __init__(
        self,
        window: Window = 20,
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
