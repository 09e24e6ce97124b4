import random
import threading

import pytest
from pydantic_ai.messages import BinaryContent, ModelRequest, UserPromptPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from gepa_stoppers import ConfigurationError, EvolutionConfig, evolve
from gepa_stoppers_llm import Agent, generate_text
from tests.llm.helpers import Calls, Vendor, add, fired, scripted
from tests.meter.provider import KEY, PRICES, Reply, calling

pytestmark = pytest.mark.anyio
CAP = 200


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("seed", "vendor", "limit", "drops"),
    [
        (1, "openai", "max_cost", 0.03),
        (2, "anthropic", "max_cost", 0),
        (3, "google", "max_tokens", 0),
        (4, "openai", "max_tokens", 0.5),
    ],
)
async def test_the_bill_never_passes_the_budget(seed, vendor, limit, drops, no_certificates):
    rng, crowded = random.Random(seed), threading.Event()

    def respond(request):
        if server.in_flight == 16:
            crowded.set()
        is_held = len(server.requests) > 1 and not crowded.is_set()  # The first is made alone.
        return Reply(
            "word " * rng.randint(1, CAP + 20),
            writes_cache=vendor == "anthropic" and rng.random() < 0.5,
            delay=rng.uniform(0, 0.03),
            gate=crowded if is_held else None,
            fault="drop" if rng.random() < drops and not is_held else None,
        )

    examples = [{"input": "why " * rng.randint(1, 70), "expected": "?"} for _ in range(1000)]
    with Vendor(vendor) as server:
        # A call reads some 70 tokens and writes 110, on average.
        input_rate, output_rate = PRICES[server.model_name]
        call = {"max_tokens": 180, "max_cost": (70 * input_rate + 110 * output_rate) / 1e6}
        budget = 120 * call[limit]
        config = EvolutionConfig(stop_callbacks={limit: budget}, max_concurrent_evals=16)
        server.respond = respond
        model = server.model(retries=20, settings={"anthropic_cache": True})
        result = await evolve(
            Agent(model, "Answer.", max_output_tokens=CAP), examples, config=config
        )

    bill, counted = {
        "max_tokens": (server.tokens, result.total_tokens),
        "max_cost": (server.cost, result.cost),
    }[limit]
    assert (fired(result), crowded.is_set()) == ([limit], True)
    assert bill <= counted * (1 + 1e-9)
    assert 0.9 * budget <= counted <= budget
    # A dropped call's estimate is above its bill, so many leave more of the budget unbilled.
    assert bill >= 0.9 * budget or drops == 0.5


async def test_the_providers_count_lets_a_long_conversation_use_its_budget(server):
    server.script(calling("add", a=1))
    prompt = "word " * 3000  # 15,000 bytes, which the server counts as 5,000 tokens.

    await generate_text(
        server.model(), prompt, tools=[add], stop_when={"max_tokens": 30000}, max_output_tokens=10
    )

    assert 24000 < server.tokens <= 30000


async def test_a_budget_too_small_for_one_call_says_what_it_needed(server):
    result = await generate_text(server.model(), "Hi. " * 100, stop_when={"max_tokens": 100})

    assert (fired(result), server.requests) == (["max_tokens"], [])
    assert "for its input" in result.explanation


async def test_an_unpriced_model_is_refused_under_max_cost(server):
    with pytest.raises(ConfigurationError, match=r"'my-own-model' has no known price.*prices="):
        await generate_text(server.model("my-own-model"), "Hi.", stop_when={"max_cost": 1})

    assert not server.requests


async def test_an_unpriced_model_inside_a_tool_ends_the_run():
    async def delegate():
        await generate_text(scripted("Hi."), "Go.")

    model = scripted([("delegate", {})], prices={"input": 1, "output": 1})

    with pytest.raises(ConfigurationError, match="has no known price"):
        await generate_text(model, "Go.", tools=[delegate], stop_when={"max_cost": 1})


@pytest.mark.parametrize(
    ("prices", "cost"),
    [(None, None), ({"input": 0, "output": 0}, 0), ({"input": 2, "output": 10}, 0.00028)],
)
async def test_an_unknown_price_is_not_zero(prices, cost):
    result = await generate_text(scripted("Hi.", prices=prices), "Hi.")

    assert result.cost == pytest.approx(cost)


async def test_a_models_own_prices_replace_the_listed_ones(any_server):
    model = any_server.model(prices={"input": 0, "output": 1000})

    assert (await generate_text(model, "Hi.")).cost == pytest.approx(0.002)


@pytest.mark.parametrize(("limit", "calls"), [(10**6, 1), (2000, 0)])
async def test_an_image_is_sent_if_the_budget_has_room_for_it(server, limit, calls):
    picture = ModelRequest([UserPromptPart([BinaryContent(b"A picture", media_type="image/png")])])

    result = await generate_text(
        server.model(), messages=[picture], stop_when={"max_tokens": limit}
    )

    assert (server.billed_calls, result.total_tokens) == (calls, server.tokens)
    assert calls or "image" in result.explanation


async def test_each_model_of_a_fallback_is_bounded_and_priced_as_itself(server):
    server.script(Reply(status=503), Reply())
    provider, calls = OpenAIProvider(server.base_url, KEY), Calls()
    model = FallbackModel(
        *(OpenAIChatModel(name, provider=provider) for name in ("gpt-4o-mini", "gpt-5.4-mini"))
    )

    result = await generate_text(model, "Hi.", stop_when={"max_cost": 0.001}, observers=calls)

    made = [(each.model, each.outcome) for each in calls.records]
    assert made == [("gpt-4o-mini", "failed"), ("gpt-5.4-mini", "answered")]
    assert result.cost == pytest.approx(server.cost)
    assert 150 < server.caps[1] < 222 < 1500 < server.caps[0]


async def test_a_house_cost_limit_holds_in_the_tool_loop(server, house):
    server.script(calling("add", a=1))
    house("[stop]\nmax_cost = 0.003")
    options = {"tools": [add], "max_output_tokens": 50, "stop_when": {"step_count_is": 10_000}}

    result = await generate_text(server.model(), "Go.", **options)

    assert fired(result) == ["house:max_cost"]
    assert 0.002 < server.cost <= 0.003
