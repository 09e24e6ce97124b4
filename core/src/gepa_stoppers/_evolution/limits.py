"""The limits that every evolution has, beside its policy."""

from __future__ import annotations

import math

from .._policy.tree import NamedStopper, Policy, offers
from .._protocol import SPEND, UNSTARTED, Stopper, StopperState
from .._results import StopReason
from .._run import LoopLimit
from .config import EvolutionConfig

_DEFAULT = 50
_ITERATIONS = 100


def iterations_and_patience(config: EvolutionConfig, own_policy: Policy) -> tuple[float, int]:
    """A run with a budget of its own may spend it, for as long as it is getting somewhere."""
    iterations, patience = (math.inf, _DEFAULT) if _is_a_budget(own_policy) else (_DEFAULT, 0)
    return (
        iterations if config.max_iterations is None else config.max_iterations,
        patience if config.patience is None else config.patience,
    )


def limits_of(iterations: float, patience: int) -> list[NamedStopper]:
    limits: dict[str, Stopper] = {}
    if iterations < math.inf:
        limits["max_iterations"] = MaxIterations(int(iterations))
    if patience:
        limits["patience"] = Patience(patience)
    limits["no_progress"] = NoProgress()
    return [NamedStopper(name, stopper) for name, stopper in limits.items()]


def _is_a_budget(node: Policy | NamedStopper) -> bool:
    """Whether it is sure to fire once enough evaluations, tokens or dollars have been used."""
    if isinstance(node, Policy):
        return (any if node.mode == "any" else all)(map(_is_a_budget, node.children))
    if offers(node, "claim") or (offers(node, "remaining") and node.needs & SPEND):
        return True
    # Only a reentrant stopper can be asked before it is set up.
    return node.reentrant and node.remaining(UNSTARTED).evaluations < math.inf


class MaxIterations(LoopLimit):
    reason = StopReason.MAX_ITERATIONS

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.ending = f"reached max_iterations ({limit:,})"

    def __call__(self, state: StopperState, /) -> bool:
        return state.iteration >= self._limit

    def explain(self, state: StopperState) -> str:
        return f"{state.iteration:,} of {self._limit:,} iterations done"

    def used(self, state: StopperState) -> float:
        return 1.0 if self(state) else state.iteration / self._limit


class Patience(LoopLimit):
    reason = StopReason.PATIENCE

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.ending = f"no new best within patience ({limit:,})"

    def __call__(self, state: StopperState, /) -> bool:
        return state.stagnation_counter >= self._limit

    def explain(self, state: StopperState) -> str:
        return f"{state.stagnation_counter:,} of {self._limit:,} iterations with no new best"

    def used(self, state: StopperState) -> float:
        return min(1.0, state.stagnation_counter / self._limit)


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
