"""One budget and one stop flag for many runs, held in Redis."""

from ._budget import RedisBudgetStopper
from ._flag import RedisFlagStopper

__all__ = ["RedisBudgetStopper", "RedisFlagStopper"]
