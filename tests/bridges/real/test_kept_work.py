"""An agent's paid work is kept when the stop comes from elsewhere than its own model call."""

import asyncio

import agents
import ai_query
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    LLMToolSelectorMiddleware,
    SummarizationMiddleware,
    after_model,
)
from langchain_openai import ChatOpenAI
from openai import DefaultAsyncHttpxClient

from gepa_stoppers import StopReason, Supervisor
from tests.bridges.real import agent_hosts, http_hosts
from tests.bridges.real.agent_hosts import AGENTS, Script
from tests.bridges.real.helpers import Watcher, assert_billed, names
from tests.meter.provider import Reply, calling

THREE_STEPS = {"max_evaluations": 3}
REASON = "Stopped by max_evaluations: 3 of 3 evaluations used"


@after_model
def review(state, runtime):
    http_hosts.ask()


MIDDLEWARE = {
    "summarizer": lambda model: SummarizationMiddleware(
        model, trigger=("messages", 6), keep=("messages", 2)
    ),
    "selector": lambda model: LLMToolSelectorMiddleware(model=model),
    "reviewer": lambda model: review,
}


@pytest.fixture
def agent_with(provider):
    def work(step: int) -> str:
        """Works."""
        return f"did {step}"

    def respond(request):
        if not request.body.get("tools"):
            return Reply('{"tools": ["work"]}')
        return calling("work", step=next(steps))

    def agent_with(middleware, stop, client=None):
        model = ChatOpenAI(model=http_hosts.MODEL, http_async_client=client)
        return create_agent(model, [work], middleware=[MIDDLEWARE[middleware](model), stop])

    steps, provider.respond = iter(range(1, 99)), respond
    return agent_with


@pytest.mark.parametrize("middleware", ["summarizer", "selector"])
@pytest.mark.parametrize("how", ["invoke", "v2", "stream", "ainvoke"])
def test_langchain_gives_its_state_when_other_middleware_is_refused(
    provider, agent_with, middleware, how
):
    async def ainvoke():
        async with DefaultAsyncHttpxClient() as client, stop:
            return await agent_with(middleware, stop, client).ainvoke(prompt)

    watcher, prompt = Watcher(), {"messages": "Go."}
    stop = AGENTS["langchain"].bridge(THREE_STEPS, observers=watcher)
    if how == "ainvoke":
        state = asyncio.run(ainvoke())
    else:
        agent = agent_with(middleware, stop)
        with stop:
            if how == "stream":
                *_, state = agent.stream(prompt, stream_mode="values")
            else:
                state = (
                    agent.invoke(prompt, version="v2").value
                    if how == "v2"
                    else agent.invoke(prompt)
                )

    done = ["did 1", "did 2", "did 3"]
    assert [each.text for each in state["messages"] if each.text] == ["Go.", *done, REASON]
    assert [step.tool_results[0].result for step in watcher.states] == done
    assert provider.billed_calls == {"summarizer": 3, "selector": 6}[middleware]
    assert_billed(stop.result, provider)


def test_langchain_answers_the_calls_that_such_a_stop_leaves_unmade(agent_with):
    with AGENTS["langchain"].bridge(THREE_STEPS) as stop:
        state = agent_with("reviewer", stop).invoke({"messages": "Go."})

    conversation = agent_hosts.langchain_conversation(state)
    assert [*conversation.answers] == conversation.called
    assert [text[:22] for text in conversation.answers.values()] == [
        "did 1",
        "did 2",
        "Error: the run stopped",
    ]
    assert (state["messages"][-1].text, stop.result.total_iterations) == (REASON, 2)


def test_pydantic_ai_gives_its_conversation_when_a_validator_is_refused(provider):
    stop = AGENTS["pydantic-ai"].bridge({"max_evaluations": 2})
    agent = agent_hosts.pydantic_agent(stop, Script(answers_at=2))
    agent.output_validator(lambda output: http_hosts.ask())

    with pytest.raises(pydantic_ai.UsageLimitExceeded, match="max_evaluations") as raised:
        asyncio.run(agent.run("Go."))

    assert raised.value.conversation.messages[-1].text == "done"
    assert (stop.result.total_iterations, provider.billed_calls) == (2, 0)


@pytest.mark.anyio
@pytest.mark.parametrize("hook", ["on_step_start", "on_step_finish"])
async def test_ai_query_gives_its_result_when_a_hook_is_refused(provider, hook):
    async def judge(event):
        await asyncio.to_thread(http_hosts.ask, "Go. " * (9000 if script.calls == 2 else 1))

    script = Script()
    async with AGENTS["ai-query"].bridge({"max_tokens": 5000}) as stop:
        arguments = stop.arguments(**agent_hosts.ai_query_arguments(script), **{hook: judge})
        result = await ai_query.generate_text(**arguments)

    assert [each.result for each in result.tool_results] == ["worked"] * 4
    assert (names(stop), stop.result.total_iterations) == (["max_tokens"], 2)


@pytest.mark.parametrize("name", ["pydantic-ai", "openai-agents"])
def test_an_enclosing_runs_stop_gives_the_conversation_and_then_leaves_its_block(provider, name):
    host, kept = http_hosts.HTTP_AGENTS[name], []
    provider.respond = http_hosts.calling_work

    with Supervisor({"max_cost": 0.0006}) as outer:
        for _ in range(2):
            kept.append(host.run(host.bridge(None)))

    assert provider.billed_calls > 0
    assert kept == [["worked"] * provider.billed_calls]
    assert names(outer) == ["max_cost"]


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["pydantic-ai", "openai-agents"])
async def test_the_hosts_error_need_not_be_caught_inside_an_enclosing_run(name):
    stop, script = AGENTS[name].bridge(None), Script(tokens=(200, 10))

    async with Supervisor({"max_tokens": 2500}) as outer:
        if name == "pydantic-ai":
            await agent_hosts.pydantic_agent(stop, script).run("Go.")
        else:
            async with stop:
                agent = agent_hosts.openai_agent(script)
                await agents.Runner.run(agent, "Go.", hooks=stop, max_turns=30)
        pytest.fail("the stop did not leave the outer block")

    assert script.calls > 0
    assert (outer.result.stop_reason, names(outer)) == (
        StopReason.STOPPER_TRIGGERED,
        ["max_tokens"],
    )
