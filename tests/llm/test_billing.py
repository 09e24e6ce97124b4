"""A call counts once, and as it would by any other way into the meter."""

import contextlib
from dataclasses import replace

import httpx2
import pytest
from openai import AsyncOpenAI

from gepa_stoppers import ConfigurationError, Supervisor
from gepa_stoppers_llm import ModelError, generate_text
from gepa_stoppers_meter import meter
from tests.llm.helpers import BOTH_WAYS, Calls, Vendor, streamed
from tests.meter.awkward import AWKWARD, MODEL
from tests.meter.provider import KEY, Reply

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("generate", BOTH_WAYS)
async def test_a_call_under_the_meter_counts_once(server, generate):
    async with meter(), Supervisor({"max_cost": 1}) as run:
        await generate(server.model(), "Hi.")
        async with AsyncOpenAI(base_url=server.base_url, api_key=KEY) as client:
            messages = [{"role": "user", "content": "Hi."}]
            await client.chat.completions.create(model=server.model_name, messages=messages)

    assert (server.billed_calls, run.result.total_tokens) == (2, server.tokens)
    assert run.result.cost == pytest.approx(server.cost)


@pytest.mark.parametrize(
    ("name", "generate"),
    [
        (name, generate)
        for name, row in AWKWARD.items()
        for generate in ([streamed] if row.must_stream else BOTH_WAYS)
    ],
)
async def test_an_awkward_reply_has_the_record_that_the_meter_gives_it(server, name, generate):
    row, ours, theirs, policy = AWKWARD[name], Calls(), Calls(), {"max_cost": 1}
    server.script(row.reply)
    options = {"stop_when": policy, "observers": ours, "max_output_tokens": 50}

    try:
        result = await generate(server.model(MODEL), "Hi.", **options)
    except ModelError as error:
        result = error.partial_result
    [sent] = server.requests
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {KEY}"}, trust_env=False) as client,
        meter(policy, observers=theirs) as metered,
    ):
        with contextlib.suppress(httpx2.RemoteProtocolError):
            await client.post(server.url + sent.path, content=sent.raw)

    [record], [same] = ours.records, theirs.records
    row.check(record)
    assert record == replace(same, at=record.at, seconds=record.seconds)
    for total in ("cost", "estimated_cost", "total_tokens"):
        assert getattr(result, total) == getattr(metered.result, total)
    assert (result.cost, result.usage.total_tokens) == (record.cost, record.tokens)


async def test_a_setting_that_changes_the_price_is_reserved_and_charged(no_certificates):
    usage = {"input_tokens": 10, "output_tokens": 1000, "speed": "fast"}
    with Vendor("anthropic") as server:
        server.script(Reply(extra_usage=usage))
        model = server.model("claude-opus-4-8", settings={"anthropic_speed": "fast"})
        for limit in (0.04, 1):
            made = await generate_text(
                model, "Hi.", max_output_tokens=1000, stop_when={"max_cost": limit}
            )

    assert server.caps[0] < 800  # At the usual price, the limit would cover all 1,000.
    assert made.cost == pytest.approx(0.0501)


async def test_what_has_no_bound_is_refused_by_name_unless_it_is_allowed(server):
    model = server.model(settings={"extra_body": {"tools": [{"type": "image_generation"}]}})

    with pytest.raises(ConfigurationError, match=r"tool 'image_generation'.*allow_unbounded"):
        await generate_text(model, "Hi.", stop_when={"max_cost": 1})
    assert not server.requests

    async with meter(allow_unbounded=True):
        await generate_text(model, "Hi.", stop_when={"max_cost": 1})
    assert server.billed_calls == 1
