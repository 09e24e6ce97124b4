"""A call counts once, for what its reply says."""

import pytest
from openai import AsyncOpenAI

from gepa_stoppers import ConfigurationError, Supervisor
from gepa_stoppers_llm import generate_text
from gepa_stoppers_meter import meter
from tests.llm.helpers import BOTH_WAYS
from tests.llm.server import KEY, Reply, Server

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("generate", BOTH_WAYS)
async def test_a_call_under_the_meter_counts_once(server, generate):
    url = f"{server.url}/v1"
    async with meter(), Supervisor({"max_cost": 1}) as run:
        await generate(server.model(base_url=url), "Hi.")
        async with AsyncOpenAI(base_url=url, api_key=KEY) as client:
            messages = [{"role": "user", "content": "Hi."}]
            await client.chat.completions.create(model=server.model_name, messages=messages)

    assert (server.billed_calls, run.result.total_tokens) == (2, server.tokens)
    assert run.result.cost == pytest.approx(server.cost)


@pytest.mark.parametrize("generate", BOTH_WAYS)
@pytest.mark.parametrize("written", [5, 905])
async def test_the_bill_is_the_servers_total(server, generate, written):
    usage = {"prompt_tokens": 20, "completion_tokens": written, "total_tokens": 925}
    usage["completion_tokens_details"] = {"reasoning_tokens": 900}
    server.script(Reply("Hi.", extra={"usage": usage}))

    result = await generate(server.model(prices={"input": 0, "output": 1}), "Hi.")

    assert (result.total_tokens, result.cost) == (925, pytest.approx(905 / 1e6))


@pytest.mark.parametrize("served", [{"service_tier": "priority"}, {"model": "gpt-5.4"}])
async def test_a_dearer_reply_is_charged_reported_and_then_reserved(server, served, caplog):
    server.script(Reply("word " * 1000, extra=served))
    model, options = server.model(), {"max_output_tokens": 1000}

    first = await generate_text(model, "Hi.", stop_when={"max_cost": 1}, **options)
    await generate_text(model, "Hi.", stop_when={"max_cost": first.cost * 0.9}, **options)

    assert first.cost == pytest.approx(float(first.messages[-1].cost().total_price))
    assert first.cost > 1.5 * server.cost
    assert "more than the" in caplog.text
    assert server.billed_calls == 1


async def test_fast_speed_is_reserved_and_charged_at_its_own_price(no_certificates):
    usage = {"input_tokens": 10, "output_tokens": 1000, "speed": "fast"}
    with Server("anthropic") as server:
        server.script(Reply("Hi.", extra={"usage": usage}))
        model = server.model("claude-opus-4-8", settings={"anthropic_speed": "fast"})
        refused, made = [
            await generate_text(model, "Hi.", max_output_tokens=1000, stop_when={"max_cost": limit})
            for limit in (0.04, 1)
        ]

    assert (refused.cost, made.cost) == (0, pytest.approx(0.0501))


async def test_inference_in_the_us_alone_has_its_surcharge(no_certificates):
    usage = {"input_tokens": 10, "output_tokens": 1000, "inference_geo": "us"}
    with Server("anthropic") as server:
        server.script(Reply("Hi.", extra={"usage": usage}))
        model = server.model("claude-opus-4-8", settings={"anthropic_inference_geo": "us"})
        reply = await generate_text(model, "Hi.", max_output_tokens=1000)

    assert reply.cost == pytest.approx(0.02505 * 1.1)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"extra_body": {"web_search_options": {}}}, "web_search_options"),
        ({"extra_body": {"tools": [{"type": "web_search"}]}}, "tool 'web_search'"),
        ({"openai_native_tools": [{"type": "web_search"}]}, "openai_native_tools"),
        ({"extra_body": {"max_tokens": -1}}, "max_tokens of -1"),
    ],
)
async def test_what_has_no_bound_is_refused_by_name(server, settings, name):
    with pytest.raises(ConfigurationError, match=name):
        await generate_text(server.model(settings=settings), "Hi.", stop_when={"max_cost": 1})

    assert not server.requests
