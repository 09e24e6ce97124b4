"""A budget holds and is spent, whatever the requests are and however their connections end."""

import asyncio
import random
import re

import httpx2
import pytest

from gepa_stoppers import CallRecord
from gepa_stoppers_meter import meter
from tests.meter.asking import FORMATS, asking
from tests.meter.provider import Reply

LONGEST = 6000
"""More than the least share, and no more than any client's own cap: only ours can cut a reply."""
CUT_SHORT = re.compile(r'"(length|max_tokens|MAX_TOKENS|incomplete)"')


def conversation(rng, caller):
    """Requests that each repeat the last one's messages. A header says how long the reply is."""
    format = rng.choice(FORMATS)
    cap = rng.choice([LONGEST, 30_000, *([] if format == "messages" else [None])])
    said = []
    for turn in range(rng.randrange(1, 6)):
        said.append(f"{caller} {turn} " + "said " * rng.randrange(1, 400))
        length = min(LONGEST, int(150 * rng.paretovariate(0.7)))
        stream = rng.random() < (0.5 if length < 200 else 0.05)  # A word is a chunk, which is slow.
        request = asking(format, stream=stream, cap=cap, **_messages(format, said))
        yield request._replace(headers=request.headers | {"x-length": str(length)})


def _messages(format, said):
    if format == "gemini":
        return {"contents": [{"role": "user", "parts": [{"text": text}]} for text in said]}
    messages = [{"role": "user", "content": text} for text in said]
    if format == "messages":
        return {"messages": messages, "cache_control": {"type": "ephemeral"}}
    return {"input" if format == "responses" else "messages": messages}


def any_reply(rng, request, faults):
    if rng.random() < 0.1:
        return Reply(status=rng.choice([429, 500, 502, 503]))
    return Reply(
        "word " * int(request.headers["x-length"]),
        writes_cache="cache_control" in request.body and rng.random() < 0.5,
        delay=rng.random() / 200,
        fault=rng.choice([None] * 10 + ["drop", "cut"]) if faults else None,
    )


@pytest.mark.parametrize("seed", range(12))
def test_what_is_reported_never_passes_the_limit_and_no_cut_reply_is_passed_off(provider, seed):
    rng, server_rng, callers = random.Random(seed), random.Random(-seed), 4 ** (seed % 4)
    faults, lost_calls = seed % 3 > 0, "worst_case" if seed % 3 == 2 else "estimate"
    provider.respond = lambda request: any_reply(server_rng, request, faults)
    name, limit = ("max_cost", 0.3) if seed // 4 % 2 else ("max_tokens", 60_000)
    records: list[CallRecord] = []

    class Log:
        def on_call(self, call):
            records.append(call)

    async def keep_asking(client, caller):
        while True:
            for request in conversation(rng, caller):
                try:
                    reply = await request.post(client, provider.url)
                except httpx2.TransportError:
                    continue
                assert reply.status_code != 200 or not CUT_SHORT.search(reply.text)

    async def main():
        async with (
            httpx2.AsyncClient(timeout=None) as client,
            meter({name: limit}, lost_calls=lost_calls, observers=Log()) as metered,
            asyncio.TaskGroup() as group,
        ):
            for caller in range(callers):
                group.create_task(keep_asking(client, caller))
        return metered.result

    result = asyncio.run(main())
    provider.settled_requests()
    is_money = name == "max_cost"
    counted, billed = (
        (result.cost, provider.cost) if is_money else (result.total_tokens, provider.tokens)
    )
    assert [cause.name for cause in result.stopped_by] == [name]
    assert 0.7 * limit < counted <= limit * (1 + 1e-9)
    assert sum(record.cost for record in records) == pytest.approx(result.cost)
    if not faults:
        assert counted == pytest.approx(billed)
    if lost_calls == "worst_case":
        assert billed <= counted * (1 + 1e-9)
