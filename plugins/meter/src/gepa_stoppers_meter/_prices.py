"""What a call may cost at most, and what it did cost."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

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
_HALF_A_DAY = 2.5
"""OpenAI's price of a 12-hour cache write over that of input, which it does not list either."""
_SEARCH_FEE = 0.01
"""What OpenAI and Anthropic charge for a web search, for a model whose rates leave it out."""
_DATED = re.compile(r"[-@](20\d\d-?\d\d-?\d\d|latest)$")
_OUTPUT_KINDS = ("output_reasoning", "output_image", "output_audio")
CACHE_WRITES = ("cache_write", "cache_write_1h")


@dataclass(frozen=True)
class Price:
    """A model's rates at one moment. Some change with the date or the hour."""

    _rates: ModelPrice
    _factor: float = 1.0

    def of(self, usage: Any, *, cache_write_12h_tokens: int = 0) -> float:
        """`usage` has genai-prices' counts. Raises ValueError if they contradict each other."""
        cost = float(self._rates.calc_price(usage)["total_price"]) * self._factor
        if vars(self._rates).get(_RATES["web_searches"]) is None:
            cost += (vars(usage).get("web_searches") or 0) * _SEARCH_FEE
        if tokens := cache_write_12h_tokens:
            usual = self.at_most(usage.input_tokens, 0, input_kinds=["cache_write"])
            longer = self.at_most(usage.input_tokens, 0, input_kinds=["cache_write_12h"])
            cost += (longer - usual) * tokens / usage.input_tokens
        return cost

    def at_most(
        self, input_tokens: int, output_tokens: int, *, input_kinds: Collection[str] = CACHE_WRITES
    ) -> float:
        """`input_kinds` are what the input may be billed as, besides plain text."""
        read, for_each = self.line(input_tokens, input_kinds)
        return read + for_each * output_tokens

    def line(self, input_tokens: int, input_kinds: Collection[str]) -> tuple[float, float]:
        """The most that this input can cost, and then each token of output."""

        def rate(kind: str) -> float:
            return self._usd(f"{kind}_mtok", input_tokens) / 10**6

        reading = [rate(kind) for kind in ("input", *input_kinds)]
        reading += [rate("input") * _HALF_A_DAY] * ("cache_write_12h" in input_kinds)
        writing = [rate(kind) for kind in ("output", *_OUTPUT_KINDS)]
        fee = self._usd("requests_kcount", input_tokens) / 1000
        return max(reading) * input_tokens + fee, max(writing)

    def _usd(self, rate: str, input_tokens: int) -> float:
        """Some rates rise with the size of the input."""
        usd = vars(self._rates).get(rate)  # Its `__getattr__` is slow for a rate that it lacks.
        if isinstance(usd, TieredPrices):
            passed = [tier.price for tier in usd.tiers if input_tokens > tier.start]
            usd = [usd.base, *passed][-1]
        return float(usd or 0) * self._factor


class Prices:
    """The user's US dollars per million tokens, or else those that genai-prices lists.

    `given` maps models' names to their `input` and `output`, and perhaps `cache_read`,
    `cache_write`, `cache_write_1h` and `web_searches`, the last by the thousand. Rates that stand
    under no name are for the models that have no known price.
    """

    def __init__(self, given: GivenPrices | None = None) -> None:
        if not isinstance(given, Mapping | None):
            raise ConfigurationError(f"prices should be a mapping, not {given!r}")
        entries = dict(given or {}).items()
        self._named = {
            str(name): given_price(rates, f" of {name}")
            for name, rates in entries
            if isinstance(rates, Mapping)
        }
        unnamed = {kind: rate for kind, rate in entries if kind not in self._named}
        has_default = unnamed or (given is not None and not self._named)
        self.default = given_price(unnamed, "") if has_default else None

    def named(self, model: str) -> Price | None:
        """A name also covers its dated versions."""
        return self._named.get(model) or self._named.get(_DATED.sub("", model))

    def find(
        self,
        model: str,
        *,
        url: str | None = None,
        provider: str | None = None,
        tier: Mapping[str, str] | None = None,
    ) -> Price | None:
        """None if no price is known. `tier` is such as `{"service_tier": "priority"}`."""
        listed = listed_price(listing(model, url, provider), tier or {}, datetime.now(UTC))
        return self.named(model) or listed or self.default


def listed_price(
    found: ModelInfo | None,
    tier: Mapping[str, str],
    at: datetime,
    *,
    writes: bool = True,
    surcharge: float = 1.0,
    premiums: Mapping[tuple[str, str], float] | None = None,
) -> Price | None:
    """A model that `writes` nothing, as one for embeddings, needs no rate for output."""
    if found is None:
        return None
    factors = {("inference_geo", "us"): _US_ONLY, **(premiums or {})}
    variants = {pair for each in found.price_variants or () for pair in each.when.items()}
    unlisted = tier.items() - variants
    rates = found.get_prices(at, dict(tier))
    # A tier or a model that is listed without rates is not thereby free.
    lacks_tier = any(name in _PREMIUM_TIERS for _, name in unlisted - factors.keys())
    if lacks_tier or rates.input_mtok is None or (writes and rates.output_mtok is None):
        return None
    return Price(rates, surcharge * math.prod(factors.get(pair, 1.0) for pair in unlisted))


@functools.cache
def dearest(*price_lists: str) -> Price:
    """The highest rates for input and for output among these providers' current models."""
    providers = (get_snapshot().find_provider(None, each, None) for each in price_lists)
    models = (model for each in providers for model in each.models if not model.deprecated)
    prices = filter(None, (listed_price(each, {}, datetime.now(UTC)) for each in models))
    lines = [each.line(10**5, ()) for each in prices]
    rates = {"input": max(a for a, _ in lines) * 10, "output": max(b for _, b in lines) * 10**6}
    return given_price(rates, "")


@functools.lru_cache(maxsize=1024)
def listing(model: str, url: str | None, provider: str | None) -> ModelInfo | None:
    """That of the host at `url`, or else, as for a proxy, the provider's."""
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


def given_price(rates: Any, whose: str) -> Price:
    if not isinstance(rates, Mapping):
        raise ConfigurationError(f"prices{whose} should be a mapping, not {rates!r}")
    if not {"input", "output"} <= rates.keys() <= set(_RATES):
        raise ConfigurationError(
            f"prices{whose}: give input and output, in US dollars per million tokens, and "
            f"perhaps {', '.join(list(_RATES)[2:])}, not {', '.join(map(str, rates)) or 'nothing'}"
        )
    for kind, usd in rates.items():
        is_number = type(usd) is not bool and isinstance(usd, int | float | Decimal) and usd == usd
        if not (is_number and 0 <= usd <= sys.float_info.max):
            raise ConfigurationError(f"prices{whose}: {kind} is a number, 0 or more, not {usd!r}")
    return Price(ModelPrice(**{_RATES[kind]: Decimal(str(usd)) for kind, usd in rates.items()}))
