"""What a call to one model may cost at most, and what its reply says that it did cost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic_ai import models
from pydantic_ai.messages import ModelResponse

from gepa_stoppers_meter import Price, Prices

from ._warnings import Warnings


class Tariff:
    def __init__(
        self,
        connected: models.Model,
        given: Mapping[Any, float] | None,
        tier: dict[str, str],
        warnings: Warnings,
    ) -> None:
        self._prices = Prices(given)
        self._name, self._url = connected.model_name, connected.base_url
        self._provider = connected.system
        self._tier = tier
        self._warnings = warnings
        # A request for a cheap tier may be served at the usual one, and an account may default to
        # a dear one. So each (model, tier) that has been served is added.
        self._possible = [(self._name, tier), *([(self._name, {})] if tier else [])]

    def prices(self) -> list[Price]:
        """Each that the next call may be billed at. Empty if the model has no known price."""
        found = [self._find(*each) for each in self._possible]
        return [each for each in found if each] if found[0] else []

    def lacks(self) -> str:
        """For a model with no price: what it is that has none."""
        has_usual_price = self._find(self._name, {})
        return f"{self._name} as {self._tier}" if has_usual_price else self._name

    def cost_of(self, reply: ModelResponse) -> float | None:
        """Raises ValueError if the reply's counts contradict each other."""
        tier = self._tier | _tier_of(reply)
        # A server may answer under a name of its own, such as that of a file.
        for name in (reply.model_name or self._name, self._name):
            if price := self._find(name, tier):
                if (name, tier) not in self._possible:
                    self._possible.append((name, tier))
                return price.of(reply.usage)
        if (price := self._find(self._name, self._tier)) is None:
            return None
        self._warnings.once(
            "tier",
            f"{self._name} was served as {tier}, which has no known price, so it is counted at the "
            "usual one. If it costs more, give the model its prices.",
        )
        return price.of(reply.usage)

    def _find(self, name: str, tier: Mapping[str, str]) -> Price | None:
        return self._prices.find(name, url=self._url, provider=self._provider, tier=tier)


def _tier_of(reply: ModelResponse) -> dict[str, str]:
    details = reply.provider_details or {}
    on_google_cloud = str(details.get("traffic_type")).partition("ON_DEMAND_")[2]
    tier = {
        "service_tier": details.get("service_tier") or on_google_cloud,
        "speed": details.get("speed"),
        "inference_geo": details.get("inference_geo"),
    }
    return {key: name.lower() for key, name in tier.items() if name and isinstance(name, str)}
