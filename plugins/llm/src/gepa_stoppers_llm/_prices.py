"""What a call may cost at most, and what it did cost."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from genai_prices import Usage, calc_price
from genai_prices.types import ModelPrice
from pydantic_ai import models
from pydantic_ai.usage import RequestUsage


class Price:
    """A model's rates at one moment. Some change with the date or the hour."""

    def __init__(self, rates: ModelPrice) -> None:
        self._rates = rates

    def of(self, usage: RequestUsage | Usage) -> float:
        return float(self._rates.calc_price(usage)["total_price"])

    def at_most(self, input_tokens: int, output_tokens: int) -> float:
        """Writing to a cache may cost more than plain input, and reasoning more than output."""
        dearer = {"cache_write": input_tokens, "cache_write_1h": input_tokens}
        shapes: list[dict[str, int]] = [{}]
        for kind, tokens in dearer.items():
            if getattr(self._rates, f"{kind}_mtok") is not None:
                shapes.append({"cache_write_tokens": tokens, f"{kind}_tokens": tokens})
        if self._rates.output_reasoning_mtok is not None:
            shapes += [{**shape, "output_reasoning_tokens": output_tokens} for shape in shapes]
        return max(
            self.of(Usage(input_tokens=input_tokens, output_tokens=output_tokens, **shape))
            for shape in shapes
        )


def given_price(prices: Mapping[Any, float]) -> Price:
    return Price(ModelPrice(**{f"{kind}_mtok": Decimal(str(usd)) for kind, usd in prices.items()}))


def listed_price(model: models.Model, service_tier: str | None) -> Price | None:
    """The price in genai-prices: the host's, or else, as for a proxy, the provider's."""
    context: Any = {"service_tier": service_tier} if service_tier else None
    places: dict[str, Any] = {"provider_api_url": model.base_url, "provider_id": model.system}
    for place, value in places.items():
        if value:
            with contextlib.suppress(LookupError):
                found = calc_price(
                    Usage(), model.model_name, price_context=context, **{place: value}
                )
                rates = found.model_price
                # Some models are listed without rates, which does not say that they are free.
                known = rates.input_mtok is not None and rates.output_mtok is not None
                return Price(rates) if known else None
    return None
