"""What is particular to one agent framework."""

import asyncio
import threading

import agents
import ai_query
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, function_call
from ai_query.providers.faux import FauxResponse, faux
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.models.test import TestModel as PydanticModel

from gepa_stoppers import ConfigurationError, StopperError, Supervisor
from tests.bridges.real import agent_hosts as hosts
from tests.bridges.real.agent_hosts import AGENTS, Script
from tests.bridges.real.helpers import Watcher, names

pytestmark = pytest.mark.anyio
TWO_STEPS = {"step_count_is": 2}


async def test_ai_query_names_the_stopper_and_keeps_the_users_hooks():
    started, finished = [], []
    async with AGENTS["ai-query"].bridge(TWO_STEPS) as stop:
        arguments = stop.arguments(
            **hosts.ai_query_arguments(Script()),
            on_step_start=started.append,
            on_step_finish=finished.append,
            stop_when=ai_query.step_count_is(9),
        )
        result = await ai_query.generate_text(**arguments)

    assert result.termination.stop_condition == "step_count_is"
    assert len(started) == len(finished) == 2


async def test_cached_tokens_that_a_server_leaves_out_of_the_input_are_counted():
    usage = ai_query.types.Usage(10, 5, cached_tokens=50, total_tokens=15)
    model = faux(responses=[FauxResponse(text="done", usage=usage)])
    prices = {"input": 1000, "cache_read": 100, "output": 2000}

    async with AGENTS["ai-query"].bridge(TWO_STEPS, prices=prices) as stop:
        await ai_query.generate_text(**stop.arguments(model=model, prompt="Go."))

    assert (stop.result.total_tokens, stop.result.cost) == (65, pytest.approx(0.025))


async def test_ai_query_streams():
    script = Script()
    async with AGENTS["ai-query"].bridge(TWO_STEPS) as stop:
        stream = ai_query.stream_text(**stop.arguments(**hosts.ai_query_arguments(script)))
        await stream.text

    assert (script.calls, stop.result.total_tokens, names(stop)) == (2, 30, ["step_count_is"])


async def test_pydantic_ai_can_carry_on_from_a_stop():
    script = Script(answers_at=3)
    agent = hosts.pydantic_agent(AGENTS["pydantic-ai"].bridge(TWO_STEPS), script)

    with pytest.raises(pydantic_ai.UsageLimitExceeded, match="step_count_is: 2 of 2") as raised:
        await agent.run("Go.")
    result = await agent.run(message_history=raised.value.conversation.messages)

    assert (result.output, script.calls) == ("done", 3)


async def test_pydantic_ai_streams():
    stop = AGENTS["pydantic-ai"].bridge(TWO_STEPS)
    agent = pydantic_ai.Agent(PydanticModel(custom_output_text="done"), capabilities=[stop])

    async with agent.run_stream("Go.") as stream:
        assert await stream.get_output() == "done"

    assert stop.result.total_iterations == 1
    assert stop.result.total_tokens == stream.usage.total_tokens > 0


async def test_pydantic_ai_shows_its_output_tool_as_a_call():
    watcher = Watcher()
    stop = AGENTS["pydantic-ai"].bridge(TWO_STEPS, observers=watcher)

    await pydantic_ai.Agent(PydanticModel(), output_type=int, capabilities=[stop]).run("Go.")

    assert [each.tool_name for each in watcher.states[0].tool_results] == ["final_result"]


def test_openai_agents_runs_synchronously_and_gives_the_reason():
    with AGENTS["openai-agents"].bridge(TWO_STEPS) as stop:
        agent = hosts.openai_agent(Script(), tool_use_behavior=stop)
        result = agents.Runner.run_sync(agent, "Go.", hooks=stop)

    assert result.final_output == "Stopped by step_count_is: 2 of 2 steps taken"


async def test_openai_agents_streams():
    steps = [[function_call("work", {"step": 1}, call_id=id)] for id in "abc"]
    async with AGENTS["openai-agents"].bridge(TWO_STEPS) as stop:
        agent = hosts.openai_agent(Script(), tool_use_behavior=stop)
        result = agents.Runner.run_streamed(
            agent.clone(model=ScriptedModel(steps)), "Go.", hooks=stop
        )
        async for _ in result.stream_events():
            pass

    assert hosts.openai_conversation(result.new_items).answers == {"a": "worked", "b": "worked"}


async def test_openai_agents_stops_after_a_handoff_to_an_agent_without_the_bridge():
    script, stop = Script(), AGENTS["openai-agents"].bridge(TWO_STEPS)
    model = ScriptedModel([[function_call("transfer_to_worker", {}, call_id="handoff")]])
    triage = agents.Agent("triage", model=model, handoffs=[hosts.openai_agent(script)])

    with pytest.raises(agents.MaxTurnsExceeded, match="step_count_is") as raised:
        async with stop:
            await agents.Runner.run(triage, "Go.", hooks=stop)

    conversation = hosts.openai_conversation(raised.value.run_data.new_items)
    assert [*conversation.answers] == conversation.called == ["handoff", "call-1a", "call-1b"]
    assert (script.calls, stop.result.stop_reason) == (1, "stopper_triggered")


async def test_openai_agents_limits_an_agent_that_is_a_tool_and_has_the_hooks():
    script, stop = Script(), AGENTS["openai-agents"].bridge({"max_evaluations": 3})
    helper = hosts.openai_agent(script).as_tool("help", "Helps.", hooks=stop)
    model = ScriptedModel([[function_call("help", {"input": "Go."}, call_id="help")]])
    boss = agents.Agent("boss", model=model, tools=[helper], tool_use_behavior=stop)

    async with stop:
        result = await agents.Runner.run(boss, "Go.", hooks=stop)

    assert script.calls == 2
    assert result.final_output == "Stopped by max_evaluations: 3 of 3 evaluations used"


async def test_openai_agents_without_the_hooks_is_an_error():
    stop = AGENTS["openai-agents"].bridge(TWO_STEPS)

    with pytest.raises(ConfigurationError, match="hooks=stop"):
        async with stop:
            await agents.Runner.run(hosts.openai_agent(Script(), tool_use_behavior=stop), "Go.")


def test_langchain_counts_this_turn_and_not_the_thread():
    stop, script = AGENTS["langchain"].bridge(TWO_STEPS), Script()
    agent = hosts.langchain_agent(stop, script, checkpointer=InMemorySaver())

    for _ in range(2):
        with stop:
            state = agent.invoke({"messages": "Go."}, {"configurable": {"thread_id": "one"}})

    assert (script.calls, stop.result.total_tokens) == (4, 30)
    assert state["messages"][-1].text == "Stopped by step_count_is: 2 of 2 steps taken"


def test_langchain_turns_in_one_block_share_its_budget():
    stop, script = AGENTS["langchain"].bridge(TWO_STEPS), Script(answers_at=1)
    agent = hosts.langchain_agent(stop, script)

    with stop:
        replies = [agent.invoke({"messages": "Go."})["messages"][-1].text for _ in range(3)]

    assert replies == ["done", "done", "Stopped by step_count_is: 2 of 2 steps taken"]


def test_langchain_keeps_its_state_when_a_stopper_raises():
    stop = AGENTS["langchain"].bridge(lambda state: 1 / 0)

    with pytest.raises(StopperError), stop:
        state = hosts.langchain_agent(stop, Script()).invoke({"messages": "Go."})

    assert state["messages"][-1].text == "Stopped by an error"


def test_langchain_says_when_an_enclosing_run_stopped_it():
    stop = AGENTS["langchain"].bridge(None)

    with Supervisor({"max_tokens": 20}), stop:
        state = hosts.langchain_agent(stop, Script()).invoke({"messages": "Go."})

    assert state["messages"][-1].text == "Stopped by an enclosing run"


async def test_langchain_runs_at_once_in_one_block_share_its_budget():
    together = threading.Barrier(3, timeout=30)
    stop = AGENTS["langchain"].bridge({"max_evaluations": 3})
    agent = hosts.langchain_agent(stop, Script(answers_at=1, on_reply=lambda step: together.wait()))

    async with stop:
        states = await agent.abatch([{"messages": "Go."}] * 20)

    assert [state["messages"][-1].text for state in states].count("done") == 3
    assert (stop.result.total_tokens, names(stop)) == (45, ["max_evaluations"])


async def test_runs_at_once_in_one_block_show_every_step_with_its_answers():
    together, watcher = threading.Barrier(3, timeout=30), Watcher()
    stop = AGENTS["langchain"].bridge(None, observers=watcher)
    scripts = [Script(answers_at=2, on_reply=lambda step: together.wait()) for _ in range(3)]

    async with stop:
        runs = (hosts.langchain_agent(stop, each).ainvoke({"messages": "Go."}) for each in scripts)
        await asyncio.gather(*runs)

    assert len(watcher.states) == 6
    assert [each.result for step in watcher.states for each in step.tool_results] == ["worked"] * 6


async def test_langchain_outside_the_right_block_is_refused_before_any_call():
    stop, script = AGENTS["langchain"].bridge(TWO_STEPS), Script()
    agent = hosts.langchain_agent(stop, script)

    with pytest.raises(ConfigurationError, match="should be inside `with"):
        agent.invoke({"messages": "Go."})
    with pytest.raises(ConfigurationError, match="not `async with`"):
        async with stop:
            agent.invoke({"messages": "Go."})

    assert script.calls == 0
