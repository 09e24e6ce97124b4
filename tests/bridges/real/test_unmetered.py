"""What agent bridges count from their hosts' own reports, against a provider's bill."""

import asyncio
from contextlib import nullcontext

import agents
import pydantic_ai
import pytest
from google.adk.models import LlmResponse
from google.genai import types
from langchain.agents import create_agent

from gepa_stoppers import EvolutionConfig, Supervisor, evolve, report_usage, run_sync
from gepa_stoppers_bridges import _host_call
from gepa_stoppers_meter import meter
from tests.bridges.real import adk_agent, agent_hosts
from tests.bridges.real import http_hosts as hosts
from tests.bridges.real.agent_hosts import AGENTS, Script
from tests.bridges.real.helpers import assert_billed, names
from tests.bridges.real.http_hosts import ASYNC_HTTP_AGENTS, HTTP_AGENTS
from tests.meter.provider import Reply

pytestmark = pytest.mark.anyio

CLAUDE = "anthropic:claude-sonnet-4-6"
CACHED_AND_SEARCHED = {
    "input_tokens": 0,
    "output_tokens": 0,
    "cache_creation_input_tokens": 3000,
    "cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000},
    "server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 0},
}
THEIR_COST = 1000 * 3.75e-6 + 2000 * 6e-6 + 2 * 0.01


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

    assert (stop.result.total_tokens, stop.result.cost) == (3000, pytest.approx(THEIR_COST))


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


def test_an_adk_agents_grounded_prompt_is_priced(monkeypatch):
    async def answer(self, llm_request, stream=False):
        yield LlmResponse(
            content=types.ModelContent("1"),
            usage_metadata={"prompt_token_count": 1000, "total_token_count": 1000},
            grounding_metadata={"web_search_queries": ["tides", "moon"]},
        )

    monkeypatch.setattr(adk_agent.Model, "generate_content_async", answer)
    adk = adk_agent.Adk()
    adk.agent.model.model = "gemini-2.5-flash"

    config = EvolutionConfig(max_iterations=0)
    result = run_sync(evolve(adk.task, adk_agent.EXAMPLES[:1], config=config))

    assert result.cost == pytest.approx(1000 * 0.3e-6 + 0.035)


@pytest.mark.parametrize("also", [None, "a bridge", "report_usage", "the meter"])
async def test_a_pydantic_ai_delegate_counts_once(also, provider):
    twice = Reply("", [("work", {})] * 2)
    provider.respond = lambda request: twice if "tools" in request.body else Reply()
    stop = AGENTS["pydantic-ai"].bridge({"step_count_is": 2})
    own = [AGENTS["pydantic-ai"].bridge(None)] if also == "a bridge" else []
    helper = pydantic_ai.Agent(CLAUDE, capabilities=own, model_settings={"max_tokens": 20})

    async def work(ctx: pydantic_ai.RunContext) -> str:
        used = (await helper.run("Help.", usage=ctx.usage)).response.usage
        if also == "report_usage":
            report_usage(tokens=used.total_tokens, cost=float(used.cost))
        return "helped"

    boss = pydantic_ai.Agent(f"openai-chat:{hosts.MODEL}", tools=[work], capabilities=[stop])
    with (
        pytest.raises(pydantic_ai.UsageLimitExceeded),
        meter() if also == "the meter" else nullcontext(),
    ):
        await boss.run("Go.")

    assert provider.billed_calls == 6
    assert_billed(stop.result, provider)


async def test_pydantic_ai_runs_that_share_a_total_are_not_each_others_delegates(provider):
    provider.respond, total = hosts.calling_work, pydantic_ai.RunUsage()
    stop = AGENTS["pydantic-ai"].bridge({"step_count_is": 3})

    async def work(step: int) -> str:
        return "worked"

    agent = pydantic_ai.Agent(f"openai-chat:{hosts.MODEL}", tools=[work], capabilities=[stop])
    async with Supervisor() as run:
        await asyncio.gather(
            *(agent.run("Go.", usage=total) for _ in "abc"), return_exceptions=True
        )

    assert provider.billed_calls == 9
    assert_billed(run.result, provider)


async def test_an_openai_agent_that_is_a_tool_is_counted_without_the_hooks():
    helper = agent_hosts.openai_agent(Script(answers_at=1)).as_tool("help", "Helps.")
    model = agents.testing.ScriptedModel(
        [[agents.testing.function_call("help", {"input": "Go."}, call_id="help")]]
    )
    prices = {"input": 1000, "output": 2000}

    async with AGENTS["openai-agents"].bridge({"step_count_is": 1}, prices=prices) as stop:
        boss = agents.Agent("boss", model=model, tools=[helper], tool_use_behavior=stop)
        result = await agents.Runner.run(boss, "Go.", hooks=stop)

    used = result.context_wrapper.usage
    assert stop.result.total_tokens == used.input_tokens + used.output_tokens == 15


@pytest.mark.parametrize("name", ASYNC_HTTP_AGENTS)
@pytest.mark.parametrize("agents_at_once", [1, 5])
async def test_calls_at_once_under_a_limit_get_one_warning(name, agents_at_once, provider, caplog):
    _host_call._warn_of_calls_at_once.cache_clear()
    host, provider.respond = ASYNC_HTTP_AGENTS[name], hosts.calling_work

    async with Supervisor({"max_tokens": 500}) as run:
        runs = (host.drive(host.bridge(None)) for _ in range(agents_at_once))
        await asyncio.gather(*runs, return_exceptions=True)

    assert names(run) == ["max_tokens"]
    assert caplog.text.count("meter(), Supervisor(policy)") == (agents_at_once > 1)


@pytest.mark.parametrize("name", ["ai-query", "openai-agents", "langchain"])
async def test_a_bridge_that_its_host_was_not_given_says_so(name, caplog):
    await AGENTS[name].drive(AGENTS[name].bridge(None), Script(answers_at=1))
    assert "never asked" not in caplog.text

    async with AGENTS[name].bridge({"max_evaluations": 1}):
        await agents.Runner.run(agent_hosts.openai_agent(Script(answers_at=2)), "Go.")
    assert "never asked" in caplog.text
