"""What a call may cost at most, and what it did cost."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice

from gepa_stoppers import ConfigurationError

Rates = Mapping[str, float]
GivenPrices = Rates | Mapping[str, Rates]

_RATES = {
    **{kind: f"{kind}_mtok" for kind in ("input", "output", "cache_read", "cache_write")},
    "cache_write_1h": "cache_write_1h_mtok",
    "web_searches": "web_searches_kcount",
}
_PREMIUM_TIERS = ("priority", "fast", "ultrafast")
_US_ONLY = 1.1
"""Anthropic's surcharge for `inference_geo="us"`, which genai-prices does not list."""
_OUTPUT_KINDS = ("output_reasoning", "output_image", "output_audio")
CACHE_WRITES = ("cache_write", "cache_write_1h")


@dataclass(frozen=True)
class Price:
    """A model's rates at one moment. Some change with the date or the hour."""

    _rates: ModelPrice
    _factor: float = 1.0

    def of(self, usage: Any) -> float:
        """`usage` has genai-prices' counts. Raises ValueError if they contradict each other."""
        return float(self._rates.calc_price(usage)["total_price"]) * self._factor

    def at_most(
        self, input_tokens: int, output_tokens: int, *, input_kinds: Collection[str] = CACHE_WRITES
    ) -> float:
        """`input_kinds` are what the input may be billed as, besides plain text."""
        shapes: list[dict[str, int]] = [{}]
        for kind in input_kinds:
            if getattr(self._rates, f"{kind}_mtok") is not None:
                counts = {kind, "cache_write"} if kind in CACHE_WRITES else {kind}
                shapes.append({f"{each}_tokens": input_tokens for each in counts})
        dearer = [
            kind for kind in _OUTPUT_KINDS if getattr(self._rates, f"{kind}_mtok") is not None
        ]
        shapes += [{**each, f"{kind}_tokens": output_tokens} for each in shapes for kind in dearer]
        return max(
            self.of(Usage(input_tokens=input_tokens, output_tokens=output_tokens, **shape))
            for shape in shapes
        )


class Prices:
    """The user's US dollars per million tokens, or else those that genai-prices lists.

    `given` has `input` and `output`, for every model, and perhaps `cache_read`, `cache_write`,
    `cache_write_1h` and `web_searches`, the last by the thousand. Or it maps models' names to such
    rates.
    """

    def __init__(self, given: GivenPrices | None = None) -> None:
        if not isinstance(given, Mapping | None):
            raise ConfigurationError(f"prices should be a mapping, not {given!r}")
        self._given: dict[str | None, Price] = {}
        if given and all(isinstance(each, Mapping) for each in given.values()):
            self._given = {name: _given(rates, f" of {name}") for name, rates in given.items()}
        elif given is not None:
            self._given = {None: _given(given, "")}

    def given(self, model: str) -> Price | None:
        return self._given.get(model) or self._given.get(None)

    def find(
        self,
        model: str,
        *,
        url: str | None = None,
        provider: str | None = None,
        tier: Mapping[str, str] | None = None,
        writes: bool = True,
    ) -> Price | None:
        """None if no price is known. `tier` is such as `{"service_tier": "priority"}`.

        The listed price is that of the host at `url`, or else, as for a proxy, the provider's.
        A model that `writes` nothing, as one for embeddings, needs no rate for output.
        """
        if price := self.given(model):
            return price
        if (listing := _listing(model, url, provider)) is None:
            return None
        premiums = {key: name for key, name in (tier or {}).items() if name in _PREMIUM_TIERS}
        listed = {pair for each in listing.price_variants or () for pair in each.when.items()}
        rates = listing.get_prices(datetime.now(UTC), dict(tier or {}))
        # A tier or a model that is listed without rates is not thereby free.
        is_known = rates.input_mtok is not None and listed.issuperset(premiums.items())
        if not is_known or (writes and rates.output_mtok is None):
            return None
        return Price(rates, _US_ONLY if (tier or {}).get("inference_geo") == "us" else 1.0)


def context_window(model: str, url: str, provider: str) -> int | None:
    listing = _listing(model, url, provider)
    return listing.context_window if listing else None


def _listing(model: str, url: str | None, provider: str | None) -> ModelInfo | None:
    for name, provider_id, address in _places(model, url, provider):
        with contextlib.suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, provider_id, address)[1]
    return None


def _places(
    model: str, url: str | None, provider: str | None
) -> Iterator[tuple[str, str | None, str | None]]:
    if url:
        yield model, None, url
    if provider:
        yield model, provider, None
    # A gateway serves one provider's models in another's format, often as "provider/model".
    prefix, _, name = model.partition("/")
    yield (name, prefix, None) if name else (model, None, None)


def _given(rates: Any, whose: str) -> Price:
    if not {"input", "output"} <= rates.keys() <= set(_RATES):
        raise ConfigurationError(
            f"prices{whose}: give input and output, in US dollars per million tokens, and "
            f"perhaps {', '.join(list(_RATES)[2:])}, not {', '.join(map(str, rates)) or 'nothing'}"
        )
    for kind, usd in rates.items():
        is_number = isinstance(usd, int | float | Decimal) and not isinstance(usd, bool)
        if not (is_number and 0 <= float(usd) < math.inf):
            raise ConfigurationError(f"prices{whose}: {kind} is a number, 0 or more, not {usd!r}")
    return Price(ModelPrice(**{_RATES[kind]: Decimal(str(usd)) for kind, usd in rates.items()}))
