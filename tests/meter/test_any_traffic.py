"""A budget holds whatever the requests are, and however their connections end."""

import asyncio
import random

import httpx2
import pytest

from gepa_stoppers import Supervisor
from gepa_stoppers_meter import meter
from tests.meter.asking import FORMATS, asking
from tests.meter.provider import Reply


def any_request(rng):
    format = rng.choice(FORMATS)
    cap = rng.choice([20, 60, 200, *([] if format == "messages" else [None])])
    return asking(format, stream=rng.random() < 0.5, cap=cap, n=rng.choice([1, 1, 4]))


def any_reply(rng, faults):
    if rng.random() < 0.15:
        return Reply(status=rng.choice([429, 503, *([500] if faults else [])]))
    fault = rng.choice([None] * 6 + ["drop", "cut"]) if faults else None
    return Reply("word " * rng.randrange(1, 100), delay=rng.random() / 200, fault=fault)


async def retrying(client, url, request):
    for _ in range(3):
        try:
            if (await request.post(client, url)).status_code == 200:
                return
        except httpx2.TransportError:
            pass


@pytest.mark.parametrize("seed", range(8))
def test_the_bill_never_passes_the_limit_or_what_is_reported(provider, seed):
    rng, faults = random.Random(seed), seed % 4 > 0
    server_rng = random.Random(-seed)
    provider.respond = lambda request: any_reply(server_rng, faults)
    limit = {"max_cost": rng.uniform(0.005, 0.02)} if seed % 2 else {"max_tokens": 6000}

    async def keep_asking(client):
        while True:
            await retrying(client, provider.url, any_request(rng))

    async def main():
        async with httpx2.AsyncClient() as client:  # noqa: SIM117
            async with meter(max_output_tokens=rng.choice([None, 150])), Supervisor(limit) as run:
                await asyncio.gather(*(keep_asking(client) for _ in range(16)))
        return run.result

    result = asyncio.run(main())
    assert [cause.name for cause in result.stopped_by] == list(limit)
    assert 0 < provider.cost <= result.cost * (1 + 1e-9) <= limit.get("max_cost", 1) * (1 + 1e-8)
    assert provider.tokens <= result.total_tokens <= limit.get("max_tokens", 10**6)
    if not faults:
        assert (result.cost, result.total_tokens) == (pytest.approx(provider.cost), provider.tokens)
