from __future__ import annotations

import math
from typing import Annotated

from pydantic import Field

from gepa_stoppers import Count, Grace, Number, Remaining, Stopper, StopperState, validated

_ROUNDING_ERROR = 1e-9


class MaxEvaluationsStopper(Stopper):
    """Stop when this many evaluations have started."""

    live = True
    needs_polling = False
    reentrant = True
    replayable = True

    @validated
    def __init__(
        self,
        max_evaluations: Annotated[Count, Field(alias="n", description="Evaluations to allow.")],
        *,
        grace: Grace = math.inf,
    ) -> None:
        self.max_evaluations = max_evaluations
        self.grace = grace

    def __call__(self, state: StopperState) -> bool:
        return state.total_evaluations >= self.max_evaluations

    def explain(self, state: StopperState) -> str:
        return f"{state.total_evaluations:,} of {self.max_evaluations:,} evaluations used"

    def used(self, state: StopperState) -> float:
        return min(1.0, state.total_evaluations / self.max_evaluations)

    def remaining(self, state: StopperState) -> Remaining:
        return Remaining(evaluations=max(0, self.max_evaluations - state.total_evaluations))


class MaxTokensStopper(Stopper):
    """Stop when this many tokens are used, or the next model call might pass that."""

    live = True
    needs_polling = False
    reentrant = True
    replayable = True
    needs = ("tokens",)

    @validated
    def __init__(
        self,
        max_tokens: Annotated[Count, Field(alias="n", description="Input plus output tokens.")],
        *,
        grace: Grace = math.inf,
    ) -> None:
        self.max_tokens = max_tokens
        self.grace = grace

    def __call__(self, state: StopperState) -> bool:
        return state.total_tokens >= self.max_tokens

    def explain(self, state: StopperState) -> str:
        return f"{state.total_tokens:,} of {self.max_tokens:,} tokens used"

    def used(self, state: StopperState) -> float:
        return min(1.0, state.total_tokens / self.max_tokens)

    def remaining(self, state: StopperState) -> Remaining:
        return Remaining(tokens=max(0, self.max_tokens - state.total_tokens))


class MaxCostStopper(Stopper):
    """Stop when this many US dollars are spent, or the next model call might pass that."""

    live = True
    needs_polling = False
    reentrant = True
    replayable = True
    needs = ("cost",)

    @validated
    def __init__(
        self,
        max_cost: Annotated[Number, Field(gt=0, alias="usd", description="US dollars to allow.")],
        *,
        grace: Grace = math.inf,
    ) -> None:
        self.max_cost = max_cost
        self.grace = grace

    def __call__(self, state: StopperState) -> bool:
        # Ten charges of $0.10 add up to a hair under $1, which must not buy an eleventh.
        return state.cost >= self.max_cost * (1 - _ROUNDING_ERROR)

    def explain(self, state: StopperState) -> str:
        digits = max(2, 2 - math.floor(math.log10(self.max_cost)))
        text = f"${state.cost:,.{digits}f} of ${self.max_cost:,.{digits}f} spent"
        if state.estimated_cost > _ROUNDING_ERROR:
            text += f" ({_dollars(state.estimated_cost, digits)} of it estimated)"
        if state.reserved_cost > _ROUNDING_ERROR:
            text += f", and {_dollars(state.reserved_cost, digits)} reserved"
        return text

    def used(self, state: StopperState) -> float:
        return min(1.0, state.cost / self.max_cost)

    def remaining(self, state: StopperState) -> Remaining:
        return Remaining(cost=0.0 if self(state) else self.max_cost - state.cost)


def _dollars(amount: float, digits: int) -> str:
    """With more digits if these would show it as nothing."""
    return f"${amount:,.{max(digits, -math.floor(math.log10(amount)))}f}"
