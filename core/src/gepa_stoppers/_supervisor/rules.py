"""What a run's files and plugins say about the prices and the handling of its calls."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .._errors import ConfigurationError
from .._policy.observers import Hook


@dataclass(frozen=True)
class Rules:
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
