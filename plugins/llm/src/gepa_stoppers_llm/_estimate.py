"""The least and the most that a call is likely to use, for an estimate. No limit relies on it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from gepa_stoppers import Usage

from ._clients import client_of
from ._models import Model

_LONGEST_REPLY = 2000
_LEAST_CACHED_INPUT = 1024
_TOKENS_AROUND_CALL = 50


class Tokens(NamedTuple):
    low: float
    high: float


GROWTH = Tokens(0, 1000)
"""What an evolution adds to a text."""


def tokens_in(texts: Iterable[str]) -> Tokens:
    """In one of them, on average. English has about four bytes to a token."""
    size = fmean(len(text.encode(errors="replace")) for text in texts)
    return Tokens(size / 6, size / 2)


def total(*parts: Tokens) -> Tokens:
    return Tokens(*map(sum, zip(*parts, strict=True)))


def reply_tokens(model: Model, cap: int | None) -> Tokens:
    settings = client_of(model).settings
    thinking = (settings.get("anthropic_thinking") or {}).get("budget_tokens", 0)
    return Tokens(1, min(cap or settings.get("max_tokens") or math.inf, _LONGEST_REPLY + thinking))


def call_usage(model: Model, read: Tokens, written: Tokens) -> tuple[Usage, Usage]:
    """The cost is NaN if the model has no known price."""
    from pydantic_ai.usage import RequestUsage  # Slow to import.

    prices = client_of(model).prices()
    least_read, most_read = int(read.low), math.ceil(read.high + _TOKENS_AROUND_CALL)
    cheapest = RequestUsage(
        input_tokens=least_read,
        cache_read_tokens=least_read if least_read >= _LEAST_CACHED_INPUT else 0,
        output_tokens=int(written.low),
    )
    low = min((price.of(cheapest) for price in prices), default=math.nan)
    high = max((price.at_most(most_read, int(written.high)) for price in prices), default=math.nan)
    return Usage(0, cheapest.total_tokens, low), Usage(0, most_read + int(written.high), high)
