"""A real, small model. It may say anything, so these assert only what the product controls."""

import csv
import socket
import time

import pytest

from gepa_stoppers import EvolutionConfig, evolve
from gepa_stoppers_llm import Agent, generate_text, has_tool_call, openai, stream_text, tool
from tests.llm.real.server import serving
from tests.samples import ROOT

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(600)]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # The server's count of prompt tokens leaves out those that it finds in its cache.
    with serving(port, tmp_path_factory.mktemp("llama") / "log", "--no-cache-prompt") as server:
        yield server


def model_on(server, **extra_body):
    settings = {"temperature": 0, "extra_body": extra_body}
    return openai("smollm2", base_url=f"{server.url}/v1", api_key="unused", settings=settings)


def tokens_served(server):
    return server.metric("prompt_tokens_total") + server.metric("tokens_predicted_total")


async def test_a_real_tool_call_ends_the_loop_and_the_conversation_can_go_on(server):
    cities = []

    @tool
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        cities.append(city)
        return "11 degrees and raining"

    before = tokens_served(server)
    result = await generate_text(
        model_on(server, tool_choice="required"),  # Left to choose, it may invent the weather.
        "Call the get_weather tool for the city of Oslo.",
        tools=[get_weather],
        stop_when=has_tool_call("get_weather"),
        max_output_tokens=60,
    )
    assert [cause.name for cause in result.stopped_by] == ["has_tool_call"]
    [step] = result.steps
    assert cities == [call.arguments["city"] for call in step.tool_calls]
    assert step.tool_results[0].tool_call_id == step.tool_calls[0].id
    assert step.tool_results[0].result == "11 degrees and raining"
    assert result.total_tokens == tokens_served(server) - before

    later = await generate_text(model_on(server), messages=result.messages, max_output_tokens=5)
    assert later.usage.input_tokens > 0


async def test_a_timeout_cuts_a_stream_and_frees_the_server(server):
    model, prompt = model_on(server, ignore_eos=True), "Tell me a long story."
    # The limit follows the speed of this machine, so that some text always arrives in time.
    first_words = await generate_text(model, prompt, max_output_tokens=5)
    seconds = 2 + 2 * first_words.elapsed_seconds
    stream = stream_text(model, prompt, stop_when={"timeout": seconds}, max_output_tokens=4000)
    pieces = [piece async for piece in stream]
    result = await stream.result()
    assert [cause.name for cause in result.stopped_by] == ["timeout"]
    assert 1 < len(pieces) < 2000
    assert result.text == "".join(pieces)
    assert result.steps[-1].truncated
    assert result.usage.unmeasured_calls == 1

    deadline = time.monotonic() + 20
    while server.metric("requests_processing"):
        assert time.monotonic() < deadline


async def test_an_evolution_stays_under_max_tokens_by_the_server_s_own_count(server):
    rows = list(csv.DictReader((ROOT / "benchmarks/real-model/train.csv").read_text().splitlines()))
    agent = Agent(
        model_on(server),
        "Look at the review.",
        # It would ramble past any cap, and three truncated proposals in a row are an error.
        reflection_model=model_on(server, grammar="root ::= [A-Za-z ]{40}"),
        max_output_tokens=2,
        max_reflection_tokens=50,
    )
    config = EvolutionConfig(stop_callbacks={"max_tokens": 2000}, reflection_minibatch_size=2)
    before = tokens_served(server)
    result = await evolve(agent, rows, config=config)
    assert [cause.name for cause in result.stopped_by] == ["max_tokens"]
    assert result.total_iterations >= 1
    assert result.total_tokens == tokens_served(server) - before <= 2000
