"""Counts, scores, dollars, durations and hints, for people."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Collection

from gepa_stoppers import Result, StopperState

FULL_MARKS = (1.0, 100.0)
"""A score that is rounded to one of these would pass for a perfect one."""
ROUNDING_ERROR = 1e-9
"""In dollars. Sums of costs that should be equal may differ by this."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def digits_to_distinguish(
    values: Collection[float], to_text: Callable[[float, int], str], least: int, most: int = 17
) -> int:
    """The fewest digits with which `to_text` tells apart as many of the values as with `most`."""

    def distinct(digits: int) -> int:
        return len({to_text(value, digits) for value in values})

    wanted = distinct(most)
    return next(digits for digits in range(least, most + 1) if distinct(digits) >= wanted)


def score(value: float | None, beside: float | None = None) -> str:
    """With enough decimals to differ from the score `beside` it, and from full marks."""
    if value is None or value == -math.inf:
        return "none"
    values = {value, value if beside is None else beside, *FULL_MARKS}
    return decimal(value, digits_to_distinguish(values, decimal, least=4))


def score_pair(first: float | None, second: float | None) -> tuple[str, str]:
    """Each with enough decimals to differ from the other."""
    return score(first, beside=second), score(second, beside=first)


def decimal(value: float, decimals: int = 4, sign: str = "") -> str:
    """A value that the decimals would hide gets an exponent."""
    if 0 < abs(value) < 0.001:
        return f"{value:{sign}.{decimals - 2}e}"
    return f"{value:{sign},.{decimals}f}"


def dollars(amount: float) -> str:
    decimals = max(2, 1 - math.floor(math.log10(amount))) if amount > 0 else 2
    return f"${amount:,.{decimals}f}"


def precise_dollars(amount: float | None) -> str:
    """To a millionth of a dollar, since one call may cost far less than a cent."""
    if amount is None:
        return "unknown"
    if ROUNDING_ERROR < amount < 1e-6:
        return dollars(amount)
    whole, fraction = f"{amount:,.6f}".split(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def cost_text(cost: float, estimated: float, to_text: Callable[[float], str] = dollars) -> str:
    """A cost, of which `estimated` is the part that nobody reported."""
    if estimated < ROUNDING_ERROR:
        return to_text(cost)
    if cost - estimated < ROUNDING_ERROR:
        return f"{to_text(cost)} estimated"
    return f"{to_text(cost)} ({to_text(cost - estimated)} reported, {to_text(estimated)} estimated)"


def duration(seconds: float) -> str:
    if round(seconds, 1) < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m{seconds:02}s" if hours else f"{minutes}m{seconds:02}s"


def spend(totals: Result | StopperState, unit: str = "evaluation") -> str:
    """The work, tokens, cost and time so far. It leaves out what is only reserved."""
    work = counted(totals.total_evaluations, unit)
    used = usage_text(work, totals.total_tokens, totals.cost, totals.estimated_cost)
    return f"{used}, {duration(totals.elapsed_seconds)}"


def reserved(totals: Result | StopperState) -> str:
    """The reserved cost, or an empty text if there is none."""
    return dollars(totals.reserved_cost) if totals.reserved_cost > ROUNDING_ERROR else ""


def usage_text(work: str, tokens: int, cost: float | None, estimated: float = 0.0) -> str:
    parts = [work]
    if tokens:
        parts.append(counted(tokens, "token"))
    if cost is None:
        parts.append("cost unknown")
    elif cost:
        parts.append(cost_text(cost, estimated))
    return ", ".join(parts)


def suggest(wrong: object, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(wrong).lower(), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Available: {', '.join(known) or 'none'}."
