"""What plugins and a house file have to say about the plugin's calls."""

import pytest

from gepa_stoppers import CallRefused, ConfigurationError, EvolutionConfig, evolve, read_run
from gepa_stoppers_llm import Agent, ModelError, generate_text
from tests.llm.helpers import BOTH_WAYS, Calls

pytestmark = pytest.mark.anyio
EXAMPLES = [{"input": word, "expected": "Hello there."} for word in ("one", "secret", "two", "six")]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class NoSecrets(Calls):
    def before_call(self, request):
        if "secret" in str(request.body):
            raise CallRefused("your key has no access to secrets")


class PriceList:
    def model_price(self, provider, model):
        return {"input": 0, "output": 1000} if model == "in-house" else None


@pytest.mark.parametrize("generate", BOTH_WAYS)
async def test_a_refusal_is_a_model_error_with_the_reason(any_server, generate):
    rule = NoSecrets()

    with pytest.raises(ModelError, match="refused: your key has no access to secrets") as raised:
        await generate(any_server.model(), "A secret.", observers=rule)

    assert not isinstance(raised.value, ConfigurationError)
    assert (raised.value.status_code, any_server.requests) == (403, [])
    assert [(each.outcome, each.cost) for each in rule.records] == [("refused", 0)]


async def test_a_refusal_fails_one_example_and_the_evolution_goes_on(server, tmp_path):
    config = EvolutionConfig(max_iterations=0, observers=NoSecrets(), run_dir=tmp_path)

    result = await evolve(Agent(server.model(), "Help."), EXAMPLES, config=config)

    assert {each.outcome for each in read_run(tmp_path).calls} == {"answered", "refused"}
    assert (result.original_score, server.billed_calls) == (0.75, 3)


@pytest.mark.parametrize("source", ["hook", "house"])
async def test_a_price_from_elsewhere_satisfies_the_check_before_a_run(server, house, source):
    if source == "house":
        house("[meter.prices]\nin-house = { input = 0, output = 1000 }")
    observers = PriceList() if source == "hook" else None
    config = EvolutionConfig(max_iterations=0, stop_callbacks={"max_cost": 1}, observers=observers)

    agent = Agent(server.model("in-house"), "Help.", max_output_tokens=10)
    result = await evolve(agent, EXAMPLES, config=config)

    assert result.cost == pytest.approx(len(EXAMPLES) * 0.002)


async def test_a_houses_price_wins_over_a_models_own(server, house):
    house("[meter.prices]\nin-house = { input = 0, output = 1000 }")

    result = await generate_text(server.model("in-house", prices={"input": 0, "output": 0}), "Hi.")

    assert result.cost == pytest.approx(0.002)
