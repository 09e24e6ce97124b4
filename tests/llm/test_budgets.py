import random

import pytest
from pydantic_ai.messages import ImageUrl, ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from gepa_stoppers import ConfigurationError, EvolutionConfig, evolve
from gepa_stoppers_llm import Agent, Model, generate_text
from tests.llm.helpers import add, fired, scripted
from tests.llm.server import PROVIDERS, Reply, Server, calling

pytestmark = pytest.mark.anyio
CAP = 200


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("seed", "provider", "limit", "drops"),
    [
        (1, "openai", "max_cost", 0.03),
        (2, "anthropic", "max_cost", 0),
        (3, "google", "max_tokens", 0),
        (4, "openai", "max_tokens", 0.5),
    ],
)
async def test_the_bill_never_passes_the_budget(seed, provider, limit, drops):
    rng = random.Random(seed)

    def respond(body):
        if len(server.requests) == 20:  # Not at once: the first evaluation is made alone.
            server.hold_until = 16
            server.crowded.clear()
        return Reply(
            "word " * rng.randint(1, CAP + 20),
            cached=provider == "anthropic" and rng.random() < 0.5,
            delay=rng.uniform(0, 0.03),
            fault="drop" if rng.random() < drops else None,
        )

    # A call reads some 100 tokens and writes 110, on average.
    input_rate, _, output_rate = PROVIDERS[provider][3]
    call = {"max_tokens": 210, "max_cost": (100 * input_rate + 110 * output_rate) / 1e6}
    budget = 200 * call[limit]
    examples = [{"input": "why " * rng.randint(1, 70), "expected": "?"} for _ in range(1000)]
    config = EvolutionConfig(stop_callbacks={limit: budget}, max_concurrent_evals=16)
    with Server(provider) as server:
        server.respond = respond
        agent = Agent(server.model(retries=20), "Answer.", max_output_tokens=CAP)
        result = await evolve(agent, examples, config=config)

    bill, counted = {
        "max_tokens": (server.tokens, result.total_tokens),
        "max_cost": (server.cost, result.cost),
    }[limit]
    assert (fired(result), server.most_at_once) == ([limit], 16)
    assert bill <= counted * (1 + 1e-9)
    assert 0.9 * budget <= counted <= budget
    # A dropped call counts at its worst, so many of them leave more of the budget unbilled.
    assert bill >= 0.9 * budget or drops == 0.5


@pytest.mark.parametrize("text", ["plain " * 200, "雪" * 400, "🙂" * 300, '"\\\n' * 300])
async def test_a_reservation_covers_a_token_for_every_byte(server, text):
    server.script(Reply(calls=[("echo", {})], usage=False), Reply("Done.", usage=False))

    result = await generate_text(
        server.model(), text, system=text, tools={"echo": lambda: text}, max_output_tokens=1
    )

    assert result.usage.input_tokens > 5 * len(text.encode())


@pytest.mark.parametrize("settings", [{}, {"framing_announcement": "always"}])
async def test_a_reservation_covers_what_the_client_adds(any_server, settings):
    any_server.script(Reply("Lost.", fault="drop"), Reply("Hi."))
    model = any_server.model(settings=settings)

    result = await generate_text(model, "Hi.", system="Answer.", max_output_tokens=1)

    assert result.total_tokens >= any_server.tokens


async def test_the_providers_count_lets_a_long_conversation_use_its_budget(server):
    server.script(calling("add", a=1))
    prompt = "word " * 3000  # 15,000 bytes, which the server counts as 5,000 tokens.

    await generate_text(
        server.model(), prompt, tools=[add], stop_when={"max_tokens": 30000}, max_output_tokens=10
    )

    assert 24000 < server.tokens <= 30000


async def test_a_cache_write_is_reserved_at_its_own_rate(server):
    server.script(Reply("Hi.", usage=False))
    model = server.model(prices={"input": 1, "cache_write": 5, "output": 0})

    result = await generate_text(model, "Hi.")

    assert result.cost == pytest.approx(result.usage.input_tokens * 5 / 1e6)


@pytest.mark.parametrize(
    ("policy", "settings", "cap"),
    [(None, {}, None), ({"max_cost": 1}, {}, 16384), ({"max_tokens": 999}, {"max_tokens": 7}, 7)],
)
async def test_a_budget_always_has_an_output_cap(server, policy, settings, cap):
    await generate_text(server.model(settings=settings), "Hi.", stop_when=policy)

    assert server.wire.cap(server.requests[0]) == cap


@pytest.mark.parametrize(
    ("cap", "advice"),
    [(4096, "4,096 for the reply. Lower max_output_tokens."), (None, "Raise the limit.")],
)
async def test_a_budget_too_small_for_one_call_says_what_to_do(server, cap, advice):
    policy = {"max_tokens": 100}

    result = await generate_text(server.model(), "Hi.", stop_when=policy, max_output_tokens=cap)

    assert not server.requests
    assert result.explanation.endswith(advice)


async def test_an_unpriced_model_is_refused_under_max_cost(server):
    with pytest.raises(ConfigurationError, match="none is known for my-own-model"):
        await generate_text(server.model("my-own-model"), "Hi.", stop_when={"max_cost": 1})

    assert not server.requests


async def test_an_unpriced_model_inside_a_tool_ends_the_run():
    async def delegate():
        await generate_text(scripted("Hi."), "Go.")

    model = scripted([("delegate", {})], prices={"input": 1, "output": 1})

    with pytest.raises(ConfigurationError, match="needs a price"):
        await generate_text(model, "Go.", tools=[delegate], stop_when={"max_cost": 1})


@pytest.mark.parametrize(
    ("prices", "cost"),
    [(None, None), ({"input": 0, "output": 0}, 0), ({"input": 2, "output": 10}, 0.00028)],
)
async def test_an_unknown_price_is_not_zero(prices, cost):
    result = await generate_text(scripted("Hi.", prices=prices), "Hi.")

    assert result.cost == pytest.approx(cost)


async def test_a_reply_whose_counts_contradict_each_other_is_kept_at_its_worst_cost():
    async def respond(messages, info):
        usage = RequestUsage(input_tokens=5, cache_read_tokens=50, output_tokens=1)
        return ModelResponse([TextPart("Hi.")], usage=usage)

    model = Model(FunctionModel(respond), prices={"input": 0, "cache_read": 0, "output": 1})

    result = await generate_text(model, "Hi.", max_output_tokens=100)

    assert (result.text, result.cost) == ("Hi.", pytest.approx(100 / 1e6))


async def test_what_cannot_be_bounded_is_refused(server):
    picture = ModelRequest([UserPromptPart([ImageUrl(f"{server.url}/a.png")])])
    policy = {"max_tokens": 10**6}

    with pytest.raises(ConfigurationError, match="an image or a file"):
        await generate_text(server.model(), messages=[picture], stop_when=policy)
    with pytest.raises(ConfigurationError, match="FallbackModel"):
        await generate_text(FallbackModel("test", "test"), "Hi.", stop_when=policy)


async def test_a_house_cost_limit_holds_in_the_tool_loop(server, house):
    server.script(calling("add", a=1))
    house("[stop]\nmax_cost = 0.003")
    options = {"tools": [add], "max_output_tokens": 50, "stop_when": {"step_count_is": 10_000}}

    result = await generate_text(server.model(), "Go.", **options)

    assert fired(result) == ["house:max_cost"]
    assert 0.002 < server.cost <= 0.003
