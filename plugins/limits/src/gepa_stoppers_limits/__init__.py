"""Limits on evaluations, tokens, dollars and time. All are live, so they hold exactly."""

from ._budgets import MaxCostStopper, MaxEvaluationsStopper, MaxTokensStopper
from ._clocks import DeadlineStopper, TimeoutStopper

__all__ = [
    "DeadlineStopper",
    "MaxCostStopper",
    "MaxEvaluationsStopper",
    "MaxTokensStopper",
    "TimeoutStopper",
]
