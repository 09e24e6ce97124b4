"""Governs model calls at the HTTP level, for programs that know nothing of this library."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._caps import OutputCap
    from ._meter import Meter, meter
    from ._prices import Price, Prices
else:

    def __getattr__(name: str) -> object:
        """`gepa-stoppers --help` imports this package, and needs none of these."""
        modules = {"OutputCap": "._caps", "Price": "._prices", "Prices": "._prices"}
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(modules.get(name, "._meter"), __name__), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = ["Meter", "OutputCap", "Price", "Prices", "meter"]
