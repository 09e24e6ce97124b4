"""Amounts of a budget, for people."""

from __future__ import annotations

import math


def amount(meter: str, value: float, scale: float) -> str:
    """Dollars get enough digits to show a hundredth of `scale`."""
    if meter != "cost":
        return f"{value:,.0f}"
    digits = max(2, 2 - math.floor(math.log10(scale))) if scale > 0 else 2
    if value > 0 and round(value, digits) == 0:  # A little is not nothing.
        digits = 1 - math.floor(math.log10(value))
    return f"${value:,.{digits}f}"


def with_unit(meter: str, value: float, scale: float) -> str:
    return amount(meter, value, scale) + ("" if meter == "cost" else f" {meter}")


def out_of(meter: str, value: float, limit: float) -> str:
    return f"{amount(meter, value, limit)} of {with_unit(meter, limit, limit)}"


def in_this(period: str | None) -> str:
    return "" if period is None else " today" if period == "day" else f" this {period}"
