"""Whether a policy stops a run, why, and by when. Runs, `replay` and `drive` all decide here."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._policy.tree import NamedStopper, Policy, verdict
from .._protocol import SPEND, StopperState, Usage
from .._results import StopCause

CANNOT_WAIT = (
    ". Calls in flight have reserved the rest, and this one cannot wait for them, "
    "since it blocks the thread that they need"
)


Fired = dict[NamedStopper, StopperState]
"""The stoppers that said yes, and the state that each said it to."""


class _Reason(NamedTuple):
    text: str
    note: str
    seconds: float


@dataclass(frozen=True)
class Stop:
    """A stop is final. A later decision can only add reasons to it, and shorten its grace."""

    reasons: Mapping[NamedStopper, _Reason]
    interrupts: bool
    deadline: float
    """The active time at which work in flight is cancelled."""

    @property
    def causes(self) -> tuple[StopCause, ...]:
        return tuple(
            StopCause(leaf.name, why.text + why.note) for leaf, why in self.reasons.items()
        )

    @property
    def explanation(self) -> str:
        return "; ".join(map(str, self.causes))


def decide(
    policy: Policy, fired: Fired, now: float, earlier: Stop | None = None, note: str = ""
) -> Stop | None:
    """The stop that `fired` amounts to, together with an `earlier` one. `note` ends new reasons."""
    reasons = dict(earlier.reasons) if earlier else {}
    found = verdict(policy, fired.keys() | reasons.keys())
    if found is None:
        return earlier
    ending_changed = earlier is not None and earlier.interrupts != found.interrupts
    for leaf in found.leaves:
        if leaf not in reasons or (ending_changed and leaf in fired):
            reasons[leaf] = _reason(leaf, fired[leaf], note)
    deadline = now + found.grace
    return Stop(reasons, found.interrupts, min(deadline, earlier.deadline) if earlier else deadline)


def with_final_totals(stop: Stop, final: StopperState) -> Stop:
    """Work in flight goes on spending after a budget fires, so budgets explain themselves again.

    Other stoppers keep what they said, since what made them fire may have passed.
    """
    reasons = {
        leaf: _reason(leaf, replace(final, elapsed_seconds=why.seconds), why.note)
        for leaf, why in stop.reasons.items()
        if leaf.live and (leaf.replayable or leaf.needs & SPEND)
    }
    return replace(stop, reasons={**stop.reasons, **reasons})


def _reason(leaf: NamedStopper, state: StopperState, note: str) -> _Reason:
    return _Reason(leaf.explain(state) or "returned True", note, state.elapsed_seconds)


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
