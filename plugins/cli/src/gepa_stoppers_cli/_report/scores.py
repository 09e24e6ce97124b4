"""Scores, with as many digits as the run calls for."""

from __future__ import annotations


def telling_digits(first: float | None, last: float | None) -> int:
    """Enough significant digits that a gain, however small, shows."""
    if first is None or last is None:
        return 3
    return next((n for n in range(3, 18) if score(first, n) != score(last, n)), 3)


def score(value: float, digits: int, *, signed: bool = False) -> str:
    whole_digits = len(f"{abs(value):.0f}") if abs(value) < 1e12 else 0
    return f"{value:{'+' if signed else ''}#,.{max(digits, whole_digits)}g}".removesuffix(".")
