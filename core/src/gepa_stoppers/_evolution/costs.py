"""Records what evaluations and reflections have used, to predict what later ones will."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Literal

from .._journal.lines import Fact
from .._protocol import NOTHING, Usage

Kind = Literal["evaluation", "reflection"]
REFLECTIONS, TEST = "reflections", "test"
"""Accounts. Each candidate has one too, under its id, for its evaluations outside the test."""


class Costs:
    def __init__(self, write: Callable[[Fact], object]) -> None:
        self._cheapest: dict[Kind, Usage] = {}
        self._refused: dict[Kind, Usage] = {}
        self._totals: defaultdict[str, Usage] = defaultdict(Usage)
        self._write = write

    def add(self, account: str, usage: Usage) -> None:
        self._totals[account] += Usage(1, usage.tokens, usage.cost)
        kind: Kind = "reflection" if account == REFLECTIONS else "evaluation"
        if usage.tokens or usage.cost:  # A free one was a cache hit, or a part of another's batch.
            known = self._cheapest.get(kind, usage)
            tokens, cost = min(known.tokens, usage.tokens), min(known.cost, usage.cost)
            self._cheapest[kind] = Usage(0, tokens, cost)
        self._refused.pop(kind, None)

    def add_reflection(self, usage: Usage) -> None:
        if usage != NOTHING:
            self._write({"type": "reflected", **usage_as_json(usage)})
            self.add(REFLECTIONS, usage)

    def add_refusal(self, kind: Kind, need: Usage) -> None:
        """A limit has refused a piece of work part of the way in, which showed what it needs."""
        self._write({"type": "refused", "work": kind, **usage_as_json(need)})
        self._refused[kind] = need

    def least(self, kind: Kind) -> Usage:
        """With less than this left, the next piece of work has no hope of finishing."""
        return self._refused.get(kind) or self._cheapest.get(kind, NOTHING)

    def knows(self, account: str) -> bool:
        return account in self._totals

    def mean(self, account: str) -> Usage:
        total = self._totals.get(account)
        return NOTHING if total is None else scaled(total, 1 / total.evaluations)


def scaled(usage: Usage, factor: float) -> Usage:
    """Its tokens and cost only."""
    return Usage(0, round(usage.tokens * factor), usage.cost * factor)


def most(*usages: Usage) -> Usage:
    """Their tokens and cost only."""
    return Usage(0, max(each.tokens for each in usages), max(each.cost for each in usages))


def usage_as_json(usage: Usage) -> Fact:
    return {name: value for name in ("tokens", "cost") if (value := getattr(usage, name))}


def read_usage(fact: Fact) -> Usage:
    return Usage(0, fact.get("tokens", 0), fact.get("cost", 0.0))
