"""Redis as a store for budgets, and a stop flag for many runs."""

from ._budget import RedisBudgetStopper
from ._flag import RedisFlagStopper

__all__ = ["RedisBudgetStopper", "RedisFlagStopper"]
