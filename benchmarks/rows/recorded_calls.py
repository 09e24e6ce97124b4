"""What the meter makes of real requests and replies. The transport is a function: nothing is sent.

Each line of `calls.jsonl.xz` has `url`, `headers`, `request`, the `reply` and its content `type`.
Lines in a row with the same `file` are one conversation.
"""

import itertools
import json
import logging
import lzma
import math
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import genai_prices
import httpx2
from genai_prices.data_snapshot import get_snapshot

from gepa_stoppers import ConfigurationError, Supervisor
from gepa_stoppers_meter import meter

from ..engines import OURS
from ..measuring import isolated
from ..mock_provider import documents_in
from ..table import Row

Json = dict[str, Any]
_DEAREST, _AMPLE_LIMIT = 0.1, 1.0
_SHORT, _ROUNDING = 0.95, 0.99
_CAP = re.compile(rb'"max_?(?:completion_?|output_?)?tokens":\s*(\d+)', re.IGNORECASE)
_FLAVORS = {"completions": "chat", "messages": "anthropic"}
"""genai-prices' names for the APIs that are not named by the end of their paths."""


class _Bill(NamedTuple):
    cost: float
    output_tokens: int


class _Faults(NamedTuple):
    refused: bool
    undercounted: bool
    overspent: bool


def faults(options: Namespace) -> Iterator[Row]:
    if not options.recorded_calls:
        yield Row("Recorded calls", {OURS: "not measured: give `--recorded-calls`"})
        return
    found = isolated(_replayed, options)
    refused, undercounted, overspent = map(sum, zip(*found, strict=True))
    for what, count, target, most in (
        ("refused under a limit of $1", refused, "at most 5%", 0.05 * len(found)),
        ("counted at less than their cost", undercounted, "0", 0),
        ("sent under a limit below their cost", overspent, "at most 3", 3),
    ):
        yield Row(
            f"Recorded calls that cost at most $0.10, {what}",
            {OURS: f"{count:,} of {len(found):,}"},
            f"{count / len(found):.1%}",
            target,
            count <= most,
        )


def _replayed(options: Namespace) -> list[_Faults]:
    logging.disable()  # Each refusal would be logged.
    found = []
    with lzma.open(options.recorded_calls / "calls.jsonl.xz", "rt", encoding="utf-8") as lines:
        conversations = itertools.groupby(map(json.loads, lines), itemgetter("file"))
        for _, calls in itertools.islice(conversations, 0, None, 20 if options.quick else 1):
            with meter():  # It remembers the replies that a later request may name.
                bills = ((call, _true_bill(call)) for call in calls)
                found += (_tried(call, it) for call, it in bills if it and 0 < it.cost <= _DEAREST)
    return found


def _tried(call: Json, bill: _Bill) -> _Faults:
    """Under too low a limit first, so that the meter has not yet seen the reply."""
    caps_when_short, _ = _sent(call, _SHORT * bill.cost)
    caps, counted = _sent(call, _AMPLE_LIMIT)
    return _Faults(
        refused=not caps,
        undercounted=bool(caps) and counted < _ROUNDING * bill.cost,
        overspent=any(cap >= bill.output_tokens for cap in caps_when_short),
    )


def _sent(call: Json, limit: float) -> tuple[list[float], float]:
    """The output cap of each request that went out, and what the run counted."""
    caps, url = [], httpx2.URL(call["url"])

    def serve(request: httpx2.Request) -> httpx2.Response:
        if request.url.path != url.path:  # No count of tokens was recorded.
            return httpx2.Response(404)
        caps.append(min(map(int, _CAP.findall(request.content)), default=math.inf))
        return httpx2.Response(200, headers={"content-type": call["type"]}, text=call["reply"])

    version = {"anthropic-version": "2023-06-01"} if url.path.endswith("/messages") else {}
    with (
        httpx2.Client(transport=httpx2.MockTransport(serve)) as client,
        suppress(ConfigurationError),
        Supervisor({"max_cost": limit}) as run,
    ):
        client.post(url, headers=version | call["headers"], content=call["request"])
    return caps, run.result.cost


def _true_bill(call: Json) -> _Bill | None:
    """What the reply says that it cost, or else its usage at genai-prices' price."""
    path, said, usage = urlsplit(call["url"]).path, {}, {}
    for event in documents_in(call["reply"]):
        for part in (event, *map(event.get, ("message", "response", "x_groq"))):
            if isinstance(part, dict):
                said |= {
                    name: text for name, text in part.items() if text and isinstance(text, str)
                }
                counts = part.get("usage") or part.get("usageMetadata") or {}
                usage |= {name: count for name, count in counts.items() if count is not None}
    in_path = unquote(path.partition("/model/")[2].rpartition("/")[0])
    model = said.get("model") or said.get("modelVersion") or in_path
    tier = {name: it for name in ("service_tier", "speed") if (it := (usage | said).get(name))}
    reply = {"model": model, "modelVersion": model, "usage": usage, "usageMetadata": usage}
    endpoint = path.rpartition("/")[2]
    try:
        provider = get_snapshot().find_provider(None, None, call["url"])
        flavor = _FLAVORS.get(endpoint, endpoint)
        is_listed = any(each.api_flavor == flavor for each in provider.extractors or ())
        _, tokens = provider.extract_usage(reply, api_flavor=flavor if is_listed else "default")
        if not (cost := _stated_cost(usage)):
            price = genai_prices.calc_price(
                tokens, model, provider_id=provider.id, price_context=tier
            )
            cost = float(price.total_price)
    except (LookupError, ValueError):
        return None
    return _Bill(cost, tokens.output_tokens or 0)


def _stated_cost(usage: Json) -> float:
    """With the user's own key, a gateway's cost leaves out the provider's."""
    details = usage.get("cost_details", {}) if usage.get("is_byok") else {}
    return usage.get("cost", 0) + (details.get("upstream_inference_cost") or 0)
