"""The prices that one call may be billed at, and what its reply says that it did cost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from genai_prices import Usage

from gepa_stoppers import ModelCall

from ._formats.base import CODE_CONTAINER_FEE, Reading
from ._http import Request
from ._memory import Memory, ServerQuirks
from ._options import Settings
from ._prices import Price, dearest, given_price, listed_price, listing
from ._routes import Route

_MOST_TOKENS = 10**12
"""Far more than any call uses, and few enough that their cost is a finite float."""


class Bill(NamedTuple):
    """Its fields are those of a `CallRecord`."""

    input_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    cost: float | None


class Pricing:
    """A price comes from the first of these that has one for the model.

    They are the house's prices, the `model_price` hooks, the run's prices, the published list, and
    last the prices that name no model.
    """

    def __init__(
        self,
        call: ModelCall,
        request: Request,
        route: Route,
        model: str,
        tier: dict[str, str],
        settings: Settings,
        memory: Memory,
        quirks: ServerQuirks,
    ) -> None:
        self._call, self._request, self._model = call, request, model
        self._tier = tier | route.provider.tier(request.headers)
        self._provider, self._format = route.provider, route.format
        self._settings, self._memory, self._quirks = settings, memory, quirks
        self._from_hooks: dict[str, Price | None] = {}

    async def ask_hooks(self, *models: str | None) -> None:
        """Before any of these models is priced."""
        name = self._provider.name_at(self._request)
        for model in {self._model, *filter(None, models)} - self._from_hooks.keys():
            rates = await self._call.price(name, model)
            whose = f" of {model}, from a model_price hook"
            self._from_hooks[model] = None if rates is None else given_price(rates, whose)

    @property
    def context_window(self) -> int | None:
        found = self._listing(self.likely_model)
        return self._provider.context_window(self.likely_model, found and found.context_window)

    @property
    def likely_model(self) -> str:
        served = sorted(self._quirks.served) if self._provider.names_deployments else []
        return served[-1][0] if served else self._model

    def likely(self) -> Price | None:
        """For an estimate."""
        price = self._given(self._model) or self._find(self.likely_model, self._tier)
        return price or next(iter(self.possible()), None)

    def possible(self) -> list[Price]:
        """Each that the call may be billed at. Empty if the model has no known price."""
        if given := self._given(self._model):
            return [given]
        asked = self._find(self._model, self._tier)
        served = [
            self._find(model, self._tier | dict(tier)) for model, tier in self._quirks.served.copy()
        ]
        if self._provider.names_deployments:
            if served:
                return [each for each in served if each]
            # A deployment that is named after a model may still serve another.
            own = self._provider.price_list
            return [asked, dearest(own)] if asked else [dearest(own, "openai")]
        # A request for a cheap tier may be served, and billed, at the usual one.
        usual = self._find(self._model, {}) if self._tier else None
        return [each for each in (asked, usual, *served) if each] if asked else []

    def lacking(self) -> str:
        """For a model with no price: what it is that has none."""
        tier = f" as {self._tier}" if self._find(self._model, {}) else ""
        return f"the model {self.likely_model!r} has no known price{tier}"

    def bill(self, reading: Reading) -> Bill | None:
        """None if the reply does not say what it used."""
        try:
            counts = _consistent(self._format.usage(reading))
            half_a_day = counts.pop("cache_write_12h_tokens", 0)
            usage = Usage(**counts)
        except ValueError:
            return None
        read, written = counts["input_tokens"], counts["output_tokens"]
        if not read + written:  # Some gateways send zeros for what they don't know.
            return None
        cost = None
        if price := self._served(reading):
            try:
                cost = price.of(usage, cache_write_12h_tokens=min(read, half_a_day))
            except ValueError:  # Its counts contradict each other.
                cost = price.at_most(read, written)
            cost += self._fees(reading)
        cached, reasoning = (
            counts.get("cache_read_tokens", 0),
            counts.get("output_reasoning_tokens", 0),
        )
        return Bill(read, cached, written, reasoning, reading.cost or cost)

    def _fees(self, reading: Reading) -> float:
        new = [each for each in reading.containers if not self._memory.containers.get(each)]
        for each in new:
            self._memory.containers.put(each, True)
        return reading.fee + len(new) * CODE_CONTAINER_FEE

    def _served(self, reading: Reading) -> Price | None:
        named_tier = reading.tier | self._provider.tier(reading.headers)
        model, tier = reading.model or self._model, self._tier | named_tier
        if given := self._given(self._model):
            return given
        # A server may answer under a name of its own, such as that of a file.
        is_named_for_good = self._provider.names_deployments and reading.model
        for name in (model, self._model):
            if price := self._find(name, tier, or_default=name == self._model):
                self._quirks.served.add((name, tuple(named_tier.items())))
                return price
        if usual := self._find(model, self._tier) or self._find(self._model, self._tier):
            self._memory.warn_once(
                (self._model, "tier"),
                f"{self._model!r} was served as {tier}, which has no known price, so it is counted "
                f"at the usual one. If it costs more, give {self._settings.names.prices}.",
            )
            return usual
        if is_named_for_good:  # This one is counted at its bound, and the next will be refused.
            price = self.likely()
            self._quirks.served.add((model, ()))
            return price
        return None

    def _given(self, model: str) -> Price | None:
        house, own = (
            next(filter(None, (each.prices.named(model) for each in group)), None)
            for group in (self._settings.house, self._settings.own)
        )
        return house or self._from_hooks.get(model) or own

    def _find(
        self, model: str, tier: Mapping[str, str], *, or_default: bool = True
    ) -> Price | None:
        if price := self._given(model) or self._listed(model, tier):
            return price
        if not or_default or self._listed(model, {}):
            return None
        defaults = (each.prices.default for each in (*self._settings.house, *self._settings.own))
        return next(filter(None, defaults), None)

    def _listed(self, model: str, tier: Mapping[str, str]) -> Price | None:
        provider = self._provider
        return listed_price(
            self._listing(model),
            tier,
            provider.priced_at(model),
            writes=self._format.writes,
            surcharge=provider.surcharge(self._request.host, model),
            premiums=provider.premiums,
        )

    def _listing(self, model: str) -> Any:
        return listing(model, self._request.origin + self._request.path, self._provider.price_list)


def _consistent(reported: Mapping[str, Any]) -> dict[str, int]:
    """Some servers leave the cache out of the input, or the reasoning out of the output."""
    counts = {name: amount for name, amount in reported.items() if amount is not None}
    total = counts.pop("total_tokens", 0)
    total = total if isinstance(total, int | float) else 0
    if not all(
        isinstance(it, int | float) and 0 <= it <= _MOST_TOKENS for it in (total, *counts.values())
    ):
        raise ValueError("the usage is impossible")
    counts = {name: int(amount) for name, amount in counts.items()}
    read, written = counts.get("input_tokens", 0), counts.get("output_tokens", 0)
    cached, stored = counts.get("cache_read_tokens", 0), counts.get("cache_write_tokens", 0)
    if max(cached, stored) > read or (cached and total == read + cached + stored + written):
        read += cached + stored
    elif cached + stored > read:  # A token that is counted as both was read.
        counts["cache_write_tokens"] = read - cached
    reasoning = counts.get("output_reasoning_tokens", 0)
    written = max(written + reasoning * (reasoning > written), int(total) - read)
    return counts | {"input_tokens": read, "output_tokens": written}
