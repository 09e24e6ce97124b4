"""A meter's options, which are also the `[meter]` table of a policy, run or house file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from gepa_stoppers import Count

from ._prices import Prices

LostCalls = Literal["estimate", "worst_case"]


class OptionNames(NamedTuple):
    """How messages spell the options, which differs from one way in to another."""

    prices: str = 'meter(prices={"input": ..., "output": ...})'
    max_output_tokens: str = "meter(max_output_tokens=...)"
    allow_unbounded: str = "meter(allow_unbounded=True)"


class Options:
    """None leaves an option to the meters and the files around this one."""

    counts_calls = "`with gepa_stoppers_meter.meter():`, or `gepa-stoppers exec`"

    def __init__(
        self,
        *,
        prices: Annotated[
            Mapping[str, Any] | None, Field(description="US dollars per million tokens, by model.")
        ] = None,
        max_output_tokens: Annotated[
            Count | None, Field(description="The cap for a request that has none.")
        ] = None,
        allow_unbounded: Annotated[
            bool | None, Field(description="Send calls whose cost has no bound.")
        ] = None,
        lost_calls: Annotated[
            LostCalls | None, Field(description="What a call counts as if its cost is not learned.")
        ] = None,
        hosts: Annotated[
            list[str] | None, Field(description="More hosts whose traffic exec takes for calls.")
        ] = None,
    ) -> None:
        self.prices = Prices(prices)
        self.max_output_tokens = max_output_tokens
        self.allow_unbounded = allow_unbounded
        self.lost_calls = lost_calls
        self.hosts = hosts or []


class Settings(NamedTuple):
    """All the options that apply to one call. The house's win, and then the innermost."""

    house: Sequence[Options]
    own: Sequence[Options]
    """From the innermost to the outermost."""
    names: OptionNames

    def get(self, option: str) -> Any:
        given = (getattr(each, option) for each in (*self.house, *self.own))
        return next((each for each in given if each is not None), None)
