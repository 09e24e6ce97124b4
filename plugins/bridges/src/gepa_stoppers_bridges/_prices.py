"""What a host's model call cost."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import Literal, NamedTuple

from genai_prices import Usage, calc_price
from genai_prices.types import ModelPrice

from gepa_stoppers import ConfigurationError, Number, validated

Rate = Literal["input", "output", "cache_read", "cache_write"]


class ModelName(NamedTuple):
    name: str
    provider: str | None = None

    @classmethod
    def of(cls, model: object) -> ModelName:
        """From a name such as `openai/gpt-5`, or from a model object that keeps its name."""
        names = [model, *(getattr(model, key, None) for key in ("model_name", "model", "model_id"))]
        name = next((each for each in names if isinstance(each, str)), "the model")
        provider, _, rest = name.removeprefix("litellm/").removeprefix("models/").partition("/")
        return cls(rest, provider) if rest else cls(provider)


class Tokens(NamedTuple):
    input: int
    """Cached tokens included."""
    output: int
    """Reasoning included."""
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output

    def with_cache_included(self) -> Tokens:
        """Some servers leave cached tokens out of the input, which shows when they exceed it."""
        cached = self.cache_read + self.cache_write
        return self._replace(input=self.input + cached) if cached > self.input else self


class Prices:
    """The user's US dollars per million tokens, or else those that genai-prices lists."""

    @validated
    def __init__(self, prices: Mapping[Rate, Number] | None) -> None:
        self._given = None
        if prices is not None:
            if not {"input", "output"} <= prices.keys() or min(prices.values()) < 0:
                raise ConfigurationError("prices: give input and output, and nothing negative")
            rates = {f"{kind}_mtok": Decimal(str(usd)) for kind, usd in prices.items()}
            self._given = ModelPrice(**rates)

    def require(self, model: ModelName) -> None:
        if self._rates(model) is None:
            raise ConfigurationError(
                f"cost is limited, but {model.name} has no known price. "
                'Give prices={"input": ..., "output": ...}, in US dollars per million tokens.'
            )

    def cost(self, model: ModelName, tokens: Tokens) -> float | None:
        if (rates := self._rates(model)) is None:
            return None
        usage = Usage(**{f"{kind}_tokens": count for kind, count in tokens._asdict().items()})
        return float(rates.calc_price(usage)["total_price"])

    def _rates(self, model: ModelName) -> ModelPrice | None:
        if self._given is not None:
            return self._given
        try:
            rates = calc_price(Usage(), model.name, provider_id=model.provider).model_price
        except LookupError:
            return None
        # Some models are listed without rates, which does not say that they are free.
        return None if rates.input_mtok is None or rates.output_mtok is None else rates
