import random

import pytest
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from gepa_stoppers import EvolutionConfig, estimate, evolve, run_sync
from gepa_stoppers_llm import Agent, Critic
from tests.llm.helpers import add
from tests.meter.provider import KEY, Reply

EXAMPLES = [{"input": f"Why is {n} odd? " * (1 + n % 5), "expected": "word"} for n in range(36)]
SETS = EXAMPLES[:24], EXAMPLES[24:32]


def chatter(rng):
    def respond(request):
        last, words = request.body["messages"][-1], "word " * rng.randint(1, 3)
        if request.body.get("tools") and last["role"] != "tool":
            return Reply("", calls=[("add", {"a": 1, "b": 2})])
        if "<new_text>" in last["content"]:
            return Reply(f"<new_text>{words * 20}{rng.random()}</new_text>")
        if "<output>" in last["content"]:
            return Reply(f'{{"score": {rng.random()}}}')
        return Reply(words)

    return respond


@pytest.mark.parametrize(
    ("search", "size", "extra"),
    [("gepa", 1, ""), ("gepa", 8, "tools"), ("adaptive", 1, "critic"), ("adaptive", 5, "")],
)
def test_the_range_of_dollars_holds_the_bill(server, search, size, extra):
    server.respond = chatter(random.Random(size))
    agent = Agent(
        server.model(),
        "Answer.",
        tools=[add] if extra == "tools" else None,
        scorer=Critic(server.model()) if extra == "critic" else "exact",
    )
    config = EvolutionConfig(search=search, reflection_minibatch_size=size, max_iterations=3)
    low, high = estimate(agent, *SETS, testset=EXAMPLES[32:], config=config).cost
    assert not server.bodies
    run_sync(evolve(agent, *SETS, testset=EXAMPLES[32:], config=config))
    assert 0 < low <= server.cost <= high


def test_output_caps_narrow_the_range(server):
    caps = {"max_output_tokens": 10, "max_reflection_tokens": 500}
    wide, narrow = (estimate(Agent(server.model(), "", **a), *SETS).cost for a in ({}, caps))
    assert wide[0] == narrow[0] < narrow[1] < wide[1] / 2


def test_a_fallback_ranges_from_its_cheapest_model_to_its_dearest(server):
    provider = OpenAIProvider(server.base_url, KEY)
    models = [OpenAIChatModel(name, provider=provider) for name in ("gpt-4o-mini", "gpt-6.1-terra")]
    cheap, dear, both = (
        estimate(Agent(model, "Answer."), *SETS).cost for model in (*models, FallbackModel(*models))
    )
    assert both == (cheap[0], dear[1])


def test_a_model_with_no_price_is_estimated_in_tokens_alone(server):
    config = EvolutionConfig(stop_callbacks={"max_tokens": 100})
    expected = estimate(Agent(server.model("in-house"), "Answer."), *SETS, config=config)
    assert (expected.cost, expected.first_limits) == (None, ("max_tokens",))
    assert "max_tokens may be too small" in expected.warnings[0]
