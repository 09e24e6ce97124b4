"""Says what a piece of work needed that a limit had no room for."""

from __future__ import annotations

import math
from collections.abc import Iterable

from .._policy.leaf import NamedStopper
from .._protocol import StopperState, Usage

CANNOT_WAIT = (
    ". Calls in flight have reserved the rest, and this one cannot wait for them, "
    "since it blocks the thread that they need"
)


def shortfall(asked: Usage, why: str, limits: Iterable[NamedStopper], state: StopperState) -> str:
    """The end of a sentence that begins with how much of a limit is used."""
    amounts = {
        f"{asked.evaluations:,} evaluations": asked.evaluations > 1,
        f"{asked.tokens:,} tokens": asked.tokens,
        f"${asked.cost:,.6f}".rstrip("0").rstrip("."): asked.cost,
    }
    size = " and ".join(text for text, is_asked in amounts.items() if is_asked)
    note = f", and the next call might not fit (up to {size}{why and ': '}{why})"
    enough = (_enough(asked, leaf, state) for leaf in limits)
    return note + next(filter(None, enough), "")


def _enough(asked: Usage, limit: NamedStopper, state: StopperState) -> str:
    """A run does not know a shared budget's total, so it says how much more that needs."""
    left, is_shared = limit.remaining(state), limit.budget_id is not None
    if asked.cost > left.cost:
        amount = _rounded_up(asked.cost + (-left.cost if is_shared else state.cost))
    elif asked.tokens > left.tokens:
        amount = f"{asked.tokens + (-left.tokens if is_shared else state.total_tokens):,.0f} tokens"
    else:
        return ""
    return f". {f'{amount} more' if is_shared else f'A limit of {amount}'} would let it go on"


def _rounded_up(dollars: float) -> str:
    digits = max(2, 2 - math.floor(math.log10(dollars)))
    return f"${math.ceil(dollars * 10**digits) / 10**digits:,.{digits}f}"
