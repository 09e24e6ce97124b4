from __future__ import annotations

from gepa_stoppers_budgets import BudgetStopper

from ._store import default_url


class RedisBudgetStopper(BudgetStopper):
    """Stop when a budget that many runs share in Redis has no room for the next piece of work."""

    def default_url(self) -> str:
        return default_url()
