"""Budgets that outlast a run, and the stores that hold them."""

import importlib
from typing import TYPE_CHECKING

from ._store import Store, open_store
from ._workers import Unavailable

if TYPE_CHECKING:
    from ._stopper import BudgetStopper
else:

    def __getattr__(name: str) -> object:
        """`gepa-stoppers --help` imports this package for its command, and must stay quick."""
        if name != "BudgetStopper":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module("._stopper", __name__).BudgetStopper


__all__ = ["BudgetStopper", "Store", "Unavailable", "open_store"]
