"""Many agent runs in one block: one after another, at once, and inside each other's tools."""

import asyncio
import base64
import threading

import agents
import ai_query
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, function_call
from langchain_core.messages.content import create_image_block

from tests.bridges.real import agent_hosts as hosts
from tests.bridges.real.agent_hosts import AGENTS, Script
from tests.bridges.real.helpers import Watcher, names

pytestmark = pytest.mark.anyio
BLOCKS = ["ai-query", "openai-agents", "langchain"]


class Repeating(Script):
    """The model makes the same call in each step."""

    def arguments(self):
        return {"step": 0}

    def reply(self, cap):
        return [f"{id(self)}-{each}" for each in super().reply(cap)[:1]]


async def ask(name, stop, script):
    """One run inside the block. Gives its last words."""
    if name == "ai-query":
        arguments = stop.arguments(**hosts.ai_query_arguments(script))
        return (await ai_query.generate_text(**arguments)).text
    if name == "openai-agents":
        agent = hosts.openai_agent(script, tool_use_behavior=stop)
        return (await agents.Runner.run(agent, "Go.", hooks=stop, max_turns=30)).final_output
    state = await hosts.langchain_agent(stop, script).ainvoke({"messages": "Go."})
    return state["messages"][-1].text


def results(watcher):
    return [each.result for step in watcher.states for each in step.tool_results]


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("at_once", [False, True])
async def test_runs_that_each_make_the_same_call_once_are_not_added_up(name, at_once):
    together, watcher = threading.Barrier(3 if at_once else 1, timeout=60), Watcher()
    options = {"on_reply": lambda step: together.wait(), "on_work": lambda step: "Error: none"}
    scripts = [Repeating(answers_at=2, **options) for _ in range(3)]
    policy = {"stuck": 2, "repeated_tool_call": 2, "tool_errors": 2}

    async with AGENTS[name].bridge(policy, observers=watcher) as stop:
        runs = (ask(name, stop, each) for each in scripts)
        answers = await asyncio.gather(*runs) if at_once else [await each for each in runs]

    assert (answers, names(stop)) == (["done"] * 3, [])
    assert results(watcher) == ["Error: none"] * 3
    assert sorted(step.conversation for step in watcher.states) == [1, 1, 2, 2, 3, 3]


async def test_ai_query_arguments_may_serve_many_runs():
    script = Repeating(answers_at=99)

    async with AGENTS["ai-query"].bridge({"stuck": 2}) as stop:
        own = ai_query.step_count_is(1)
        arguments = stop.arguments(**hosts.ai_query_arguments(script), stop_when=own)
        for _ in range(3):
            await ai_query.generate_text(**arguments)

    assert (script.calls, names(stop)) == (3, [])


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize(
    ("stopper", "is_stuck"), [("stuck", False), ("stuck", True), ("tool_errors", True)]
)
async def test_a_run_is_judged_by_its_own_results_and_not_by_its_sub_agents(
    name, stopper, is_stuck
):
    def delegate(step):
        helper = Script(answers_at=2, on_work=lambda step: f"helped {parent.calls}")
        asyncio.run_coroutine_threadsafe(ask(name, stop, helper), loop).result()
        return "Error: no item" if is_stuck else f"item {parent.calls}"

    loop, watcher = asyncio.get_running_loop(), Watcher()
    parent = Repeating(answers_at=5, on_work=delegate)

    async with AGENTS[name].bridge({stopper: 3}, observers=watcher) as stop:
        await ask(name, stop, parent)

    own = [each for each in results(watcher) if not each.startswith("helped")]
    assert own == (["Error: no item"] * 3 if is_stuck else [f"item {n}" for n in (1, 2, 3, 4)])
    assert names(stop) == [stopper] * is_stuck


@pytest.mark.parametrize("hides_tools", [False, True])
@pytest.mark.parametrize("policy", [{"stuck": 3}, {"step_count_is": 6}], ids=str)
async def test_openai_agents_handoffs_are_steps_in_runs_at_once(policy, hides_tools):
    def in_circles(run):
        calls = [[function_call("transfer_to_a", {}, call_id=f"{run}-{n}")] for n in range(20)]
        agent = agents.Agent("a", model=ScriptedModel(calls))
        only_the_prompt = lambda data: data.clone(pre_handoff_items=(), new_items=())  # noqa: E731
        agent.handoffs = [
            agents.handoff(agent, input_filter=only_the_prompt if hides_tools else None)
        ]
        return agents.Runner.run(agent, "Go.", hooks=stop, max_turns=20)

    watcher = Watcher()
    async with AGENTS["openai-agents"].bridge(policy, observers=watcher) as stop:
        await asyncio.gather(*map(in_circles, range(3)), return_exceptions=True)

    assert names(stop) == [*policy]
    assert stop.result.total_iterations == stop.result.total_evaluations <= 9
    assert set(results(watcher)) == {"" if hides_tools else '{"assistant": "a"}'}


@pytest.mark.parametrize("name", ["pydantic-ai", "openai-agents", "langchain"])
@pytest.mark.parametrize("is_stuck", [False, True])
async def test_images_are_the_same_result_only_if_they_are_the_same(name, is_stuck):
    def page(step):
        data = b"margin" * 500 + b"page %d" % (0 if is_stuck else script.calls) + b"margin" * 500
        text = base64.b64encode(data).decode()
        return {
            "pydantic-ai": pydantic_ai.BinaryContent(data, media_type="image/png"),
            "openai-agents": agents.ToolOutputImage(image_url=f"data:image/png;base64,{text}"),
            "langchain": [create_image_block(base64=text, mime_type="image/png")],
        }[name]

    stop, script = AGENTS[name].bridge({"stuck": 3}), Repeating(answers_at=5, on_work=page)

    await AGENTS[name].drive(stop, script)

    assert (script.calls, names(stop)) == ((3, ["stuck"]) if is_stuck else (5, []))
