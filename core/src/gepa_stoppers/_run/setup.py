"""What is settled about a run before it starts, and never changes."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from .._errors import ConfigurationError
from .._policy.observers import Hook
from .._policy.tree import NamedStopper
from .shared_budgets import ChargedElsewhere

CallUnit = Literal["evaluation", "iteration"] | None


@dataclass(frozen=True)
class Rules:
    """What its files and plugins say about the prices and the handling of its calls."""

    settings: Mapping[str, object]
    """The plugins' tables in the run's policy file."""
    house_settings: Mapping[str, object]
    price_hooks: Sequence[Hook]
    """The house's come first."""
    _prices: dict[tuple[str, str], object] = field(default_factory=dict)

    def knows_price(self, provider: str, model: str) -> bool:
        """Whether `price` will answer without calling a hook."""
        return not self.price_hooks or (provider, model) in self._prices

    def price(self, provider: str, model: str) -> object:
        if not self.knows_price(provider, model):
            answers = (hook.call(provider=provider, model=model) for hook in self.price_hooks)
            price = next((each for each in answers if each is not None), None)
            if inspect.iscoroutine(price):
                price.close()
                raise ConfigurationError("model_price cannot be async")
            self._prices[provider, model] = price
        return self._prices.get((provider, model))


@dataclass(frozen=True, kw_only=True)
class Setup:
    kind: str
    labels: Mapping[str, str]
    lenient: frozenset[NamedStopper]
    """The house limits that only warn when the loop cannot feed them."""
    rules: Rules
    charged_elsewhere: ChargedElsewhere
    counts_calls_as: CallUnit
    sees_calls: bool
    """Whether something makes a `ModelCall` of each request to a model."""
    reads_traffic: bool
    """Whether its stoppers get their tool calls from the requests to models."""
    has_last_work: bool
    is_main_flow: bool
    is_after_a_limit: bool
    """Whether its thread or task had outlived a run with a spend limit when it opened."""
