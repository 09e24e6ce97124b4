"""Governs model calls in one place: it bounds, caps, prices and charges each."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._formats.base import Format, Reading
    from ._meter import Meter, meter
    from ._options import OptionNames, Options
    from ._prices import Price, Prices
    from ._providers.base import Provider
    from ._step import ModelName, Step
else:
    _MODULES = {
        "._formats.base": ("Format", "Reading"),
        "._meter": ("Meter", "meter"),
        "._options": ("OptionNames", "Options"),
        "._prices": ("Price", "Prices"),
        "._providers.base": ("Provider",),
        "._step": ("ModelName", "Step"),
    }

    def __getattr__(name: str) -> object:
        """The price list is slow to import, and a provider's plugin needs none of it."""
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Format",
    "Meter",
    "ModelName",
    "OptionNames",
    "Options",
    "Price",
    "Prices",
    "Provider",
    "Reading",
    "Step",
    "meter",
]
