"""The same reply has the same bill in every agent framework, whoever in it made the call."""

import asyncio
from contextlib import nullcontext, suppress
from contextvars import copy_context
from dataclasses import replace

import agents
import httpx2
import openai
import pydantic_ai
import pytest
from google.adk.agents import LlmAgent
from google.adk.models.lite_llm import LiteLlm
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache

from gepa_stoppers import ConfigurationError, EvolutionConfig, Supervisor, evolve, run_sync
from gepa_stoppers_bridges.adk import AgentTask
from gepa_stoppers_meter import meter
from tests.bridges.real import agent_hosts
from tests.bridges.real import http_hosts as hosts
from tests.bridges.real.agent_hosts import AGENTS, Script
from tests.bridges.real.helpers import Watcher, assert_billed
from tests.bridges.real.http_hosts import HTTP_AGENTS
from tests.meter.awkward import AWKWARD, MODEL
from tests.meter.provider import KEY, Reply

pytestmark = pytest.mark.anyio

CLAUDE = "anthropic:claude-sonnet-4-6"
CACHED_AND_SEARCHED = {
    "input_tokens": 0,
    "output_tokens": 10,
    "cache_creation_input_tokens": 3000,
    "cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000},
    "server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 0},
}
THEIR_COST = 10 * 15e-6 + 1000 * 3.75e-6 + 2000 * 6e-6 + 2 * 0.01


LIMITS = {"max_cost": 1, "max_evaluations": 1}


def in_an_adk_agent(watcher, stream):
    """An `AgentTask` asks for no stream, but its model may use one."""
    model = (StreamingLiteLlm if stream else LiteLlm)(
        f"openai/{MODEL}", max_tokens=50, num_retries=0
    )
    agent = LlmAgent(name="solver", model=model, instruction="Answer.")
    task = AgentTask(agent, scorer=lambda output, example: 1, propose=lambda *_: "")
    config = EvolutionConfig(stop_callbacks=LIMITS, observers=watcher, max_iterations=0)
    run_sync(evolve(task, [{"input": "Go."}], config=config))


class StreamingLiteLlm(LiteLlm):
    def generate_content_async(self, llm_request, stream=False):
        return super().generate_content_async(llm_request, stream=True)


def under_a_plain_meter(request, provider):
    """The record and the result of sending the same bytes with no framework."""
    watcher, headers = Watcher(), {"Authorization": f"Bearer {KEY}"}
    with meter({"max_cost": 1}, observers=watcher) as metered, suppress(httpx2.TransportError):
        httpx2.post(provider.url + request.path, content=request.raw, headers=headers)
    return *watcher.calls, metered.result


@pytest.mark.parametrize("name", [*HTTP_AGENTS, "AgentTask"])
@pytest.mark.parametrize(
    ("case", "stream"),
    [
        (case, stream)
        for case, awkward in AWKWARD.items()
        for stream in (False, True)
        if stream or not awkward.must_stream
    ],
)
def test_an_awkward_reply_has_the_record_that_the_meter_gives_it(
    name, case, stream, provider, monkeypatch
):
    awkward, watcher = AWKWARD[case], Watcher()
    provider.script(awkward.reply)
    monkeypatch.setattr(hosts, "CAP", 50)

    # Each host has its own error for a broken stream.
    with suppress(Exception) if awkward.must_stream else nullcontext():
        if name == "AgentTask":
            in_an_adk_agent(watcher, stream)
        else:
            options = {"kind": agents.OpenAIChatCompletionsModel} if name == "openai-agents" else {}
            stop = HTTP_AGENTS[name].bridge(LIMITS, observers=watcher)
            HTTP_AGENTS[name].run(stop, model=MODEL, stream=stream, **options)

    (record,), (result,), (request,) = watcher.calls, watcher.results, provider.requests
    expected, plain = under_a_plain_meter(request, provider)
    assert bool(request.body.get("stream")) == stream
    awkward.check(record)
    # The fingerprint is of the host's request, to which the meter may have added a field.
    unlike = {name: getattr(expected, name) for name in ("at", "seconds", "fingerprint")}
    assert replace(record, **unlike) == expected
    assert (result.total_tokens, result.cost) == (plain.total_tokens, plain.cost)
    assert result.estimated_cost == plain.estimated_cost


@pytest.mark.parametrize("name", ["pydantic-ai", "langchain"])
async def test_an_hours_cache_and_searches_have_their_own_prices(name, provider):
    provider.script(Reply(extra_usage=CACHED_AND_SEARCHED))
    stop = AGENTS[name].bridge(None)

    if name == "pydantic-ai":
        async with pydantic_ai.Agent(CLAUDE, capabilities=[stop]) as agent:
            await agent.run("Go.")
    else:
        with stop:
            create_agent(CLAUDE, middleware=[stop]).invoke({"messages": "Go."})

    assert (stop.result.total_tokens, stop.result.cost) == (3010, pytest.approx(THEIR_COST))


@pytest.mark.parametrize("name", ["pydantic-ai", "openai-agents", "langchain"])
def test_openais_searches_are_priced_but_not_the_pages_it_opens(name, provider):
    call = {"type": "web_search_call", "id": "ws", "status": "completed"}
    text = {"type": "output_text", "text": "Found.", "annotations": []}
    output = [
        call | {"action": {"type": "search", "query": "tides"}},
        call | {"action": {"type": "open_page", "url": "https://example.com"}},
        {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "completed",
            "content": [text],
        },
    ]
    provider.script(Reply(extra={"output": output}))
    stop = AGENTS[name].bridge(None)

    if name == "pydantic-ai":
        agent = pydantic_ai.Agent("openai-responses:gpt-5.4-mini", capabilities=[stop])
        asyncio.run(agent.run("Go."))
    elif name == "langchain":
        model = hosts.ChatOpenAI(model="gpt-5.4-mini", use_responses_api=True)
        with stop:
            create_agent(model, middleware=[stop]).invoke({"messages": "Go."})
    else:
        HTTP_AGENTS[name].run(stop, model="gpt-5.4-mini")

    assert stop.result.cost == pytest.approx(provider.cost + 0.01)


@pytest.mark.parametrize("also", [None, "a bridge"])
async def test_a_pydantic_ai_delegate_counts_once(also, provider):
    twice = Reply("", [("work", {})] * 2)
    provider.respond = lambda request: twice if "tools" in request.body else Reply()
    stop = AGENTS["pydantic-ai"].bridge({"step_count_is": 2})
    own = [AGENTS["pydantic-ai"].bridge(None)] if also == "a bridge" else []
    helper = pydantic_ai.Agent(CLAUDE, capabilities=own, model_settings={"max_tokens": 20})

    async def work(ctx: pydantic_ai.RunContext) -> str:
        await helper.run("Help.", usage=ctx.usage)
        return "helped"

    boss = pydantic_ai.Agent(f"openai-chat:{hosts.MODEL}", tools=[work], capabilities=[stop])
    with pytest.raises(pydantic_ai.UsageLimitExceeded):
        await boss.run("Go.")

    assert provider.billed_calls == 6
    assert_billed(stop.result, provider)


async def test_an_openai_agent_that_is_a_tool_is_counted_without_the_hooks(provider):
    helper = agent_hosts.openai_agent(Script(answers_at=1)).as_tool("help", "Helps.")
    provider.script(Reply("", [("help", {"input": "Go."})]))

    async with (
        AGENTS["openai-agents"].bridge({"step_count_is": 1}) as stop,
        openai.AsyncOpenAI() as client,
    ):
        model = agents.OpenAIResponsesModel(MODEL, client)
        boss = agents.Agent("boss", model=model, tools=[helper], tool_use_behavior=stop)
        await agents.Runner.run(boss, "Go.", hooks=stop)

    assert stop.result.total_tokens == provider.tokens + 15


async def test_an_openai_model_of_the_run_config_that_wraps_another_counts_once(provider):
    class Wrapping(agent_hosts.OpenAIModel):
        def __init__(self, wrapped):
            self.wrapped = wrapped

        async def get_response(self, *args, **kwargs):
            return await self.wrapped.get_response(*args, **kwargs)

    async with AGENTS["openai-agents"].bridge(LIMITS) as stop, openai.AsyncOpenAI() as client:
        config = agents.RunConfig(model=Wrapping(agents.OpenAIResponsesModel(MODEL, client)))
        await agents.Runner.run(agents.Agent("worker"), "Go.", hooks=stop, run_config=config)

    assert provider.billed_calls == 1
    assert_billed(stop.result, provider)


@pytest.mark.parametrize("name", AGENTS)
def test_a_step_that_nothing_counted_is_an_error_beside_calls_that_are_seen(
    name, provider, monkeypatch
):
    """Each model is taken for one on HTTP, as one with a transport of its own would be."""
    monkeypatch.setattr("gepa_stoppers_bridges._meter._is_on_http", lambda model: True)
    host, script = AGENTS[name], Script(on_reply=lambda step: beside.run(hosts.ask))

    with meter(), Supervisor({"max_tokens": 10_000}):
        beside = copy_context()
        with pytest.raises(ConfigurationError, match="did not see the call"):
            host.run(host.bridge(None), script)

    assert script.calls == provider.billed_calls == 1


@pytest.mark.parametrize("is_on_http", [False, True])
def test_an_answer_from_langchains_cache_is_free(is_on_http, provider):
    script, cache = Script(answers_at=1), InMemoryCache()
    model = hosts.ChatOpenAI(model=MODEL) if is_on_http else agent_hosts.ChatModel(script=script)
    stop, spent = AGENTS["langchain"].bridge({"max_tokens": 10_000}), []
    agent = create_agent(
        model.model_copy(update={"cache": cache, "max_tokens": 20}), middleware=[stop]
    )

    for _ in range(2):
        with stop:
            agent.invoke({"messages": "Go."})
        spent.append(stop.result.total_tokens)

    assert script.calls + provider.billed_calls == 1
    assert spent == [provider.tokens or 15, 0]


@pytest.mark.parametrize("name", ["ai-query", "openai-agents", "langchain"])
async def test_a_bridge_that_its_host_was_not_given_says_so(name, caplog):
    await AGENTS[name].drive(AGENTS[name].bridge(None), Script(answers_at=1))
    assert "never asked" not in caplog.text

    async with AGENTS[name].bridge({"max_evaluations": 1}):
        await agents.Runner.run(agent_hosts.openai_agent(Script(answers_at=2)), "Go.")
    assert "never asked" in caplog.text
