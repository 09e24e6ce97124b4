"""Each host, with its real SDK, on the provider that the environment names."""

import asyncio
import json
import os
import re
from typing import Any, NamedTuple

import agents
import ai_query
import dspy
import gepa
import gepa_adk
import openai
import optuna
import pydantic_ai
from ai_query.providers.openai import OpenAIProvider
from gepa.adapters.default_adapter.default_adapter import DefaultAdapter, EvaluationResult
from gepa.lm import LM
from google.adk.agents import LlmAgent
from google.adk.models.lite_llm import LiteLlm
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from gepa_stoppers_bridges import gepa_adk as gepa_adk_bridge
from gepa_stoppers_bridges import optuna as optuna_bridge
from gepa_stoppers_bridges.adk import AgentTask
from gepa_stoppers_bridges.gepa import AdapterTask
from tests.bridges.real.adk_agent import Scorer
from tests.bridges.real.agent_hosts import AGENTS
from tests.bridges.real.optimizer_hosts import OPTIMIZERS, SEED, adk_config, level
from tests.meter.provider import Reply

MODEL = "gpt-4o-mini"
CAP = 20


def ask(question="Go."):
    with openai.OpenAI() as client:
        messages = [{"role": "user", "content": question}]
        reply = client.chat.completions.create(model=MODEL, messages=messages, max_tokens=CAP)
    return reply.choices[0].message.content


def calling_work(request):
    """Calls the tool for ever, if there is one."""
    if not request.body.get("tools"):
        return Reply()
    return Reply("", [("work", {"step": 1})])


def worked():
    return "worked"


def _tool(action):
    async def work(step: int) -> str:
        """Works."""
        return await asyncio.to_thread(action)

    return work


# Each of these gives the answers to the tool calls that the host is left with.


async def with_ai_query(stop, model=MODEL, action=worked, stream=False):
    provider = OpenAIProvider(base_url=os.environ["OPENAI_BASE_URL"])
    tools = {"work": ai_query.tool(description="Works.")(_tool(action))}
    async with stop:
        arguments = stop.arguments(
            model=ai_query.model.LanguageModel(provider, model),
            prompt="Go.",
            tools=tools,
            max_tokens=CAP,
        )
        if stream:
            steps = await ai_query.stream_text(**arguments).steps
        else:
            steps = (await ai_query.generate_text(**arguments)).steps
    await provider.transport.close()
    return [each.result for step in steps for each in step.tool_results]


async def with_pydantic_ai(stop, model=MODEL, action=worked, stream=False):
    agent = pydantic_ai.Agent(
        f"openai-chat:{model}",
        tools=[_tool(action)],
        capabilities=[stop],
        model_settings={"max_tokens": CAP},
    )
    try:
        async with agent:
            if stream:
                async with agent.run_stream("Go.") as result:
                    await result.get_output()
            else:
                result = await agent.run("Go.")
        messages = result.all_messages()
    except pydantic_ai.UsageLimitExceeded as stopped:
        messages = stopped.conversation.messages
    return [part.content for m in messages for part in m.parts if part.part_kind == "tool-return"]


async def with_openai_agents(
    stop, model=MODEL, action=worked, stream=False, kind=agents.OpenAIResponsesModel
):
    client = openai.AsyncOpenAI()
    agent = agents.Agent(
        "worker",
        model=kind(model, client),
        model_settings=agents.ModelSettings(max_tokens=CAP),
        tools=[agents.function_tool(_tool(action))],
        tool_use_behavior=stop,
    )
    try:
        async with client, stop:
            if stream:
                result = agents.Runner.run_streamed(agent, "Go.", hooks=stop, max_turns=99)
                async for _ in result.stream_events():
                    pass
            else:
                result = await agents.Runner.run(agent, "Go.", hooks=stop, max_turns=99)
    except agents.MaxTurnsExceeded as stopped:
        result = stopped.run_data
    items = [
        *agents.ItemHelpers.input_to_new_input_list(result.input),
        *(item.to_input_item() for item in result.new_items),
    ]
    return [item["output"] for item in items if item.get("type") == "function_call_output"]


def langchain_agent(stop, model=MODEL, action=worked, stream=False, client=None):
    def work(step: int) -> str:
        """Works."""
        return action()

    chat = ChatOpenAI(
        model=model, max_tokens=CAP, streaming=stream, stream_usage=True, http_async_client=client
    )
    return create_agent(chat, [work], middleware=[stop])


async def with_langchain(stop, **options):
    # LangChain's default client outlives the event loop that its connections belong to.
    async with openai.DefaultAsyncHttpxClient() as client, stop:
        state = await langchain_agent(stop, client=client, **options).ainvoke({"messages": "Go."})
    return [message.text for message in state["messages"] if message.type == "tool"]


def with_langchain_sync(stop, **options):
    with stop:
        state = langchain_agent(stop, **options).invoke({"messages": "Go."})
    return [message.text for message in state["messages"] if message.type == "tool"]


class HttpAgent(NamedTuple):
    bridge: type
    drive: Any

    def run(self, stop, **options):
        done = self.drive(stop, **options)
        return asyncio.run(done) if asyncio.iscoroutine(done) else done


ASYNC_HTTP_AGENTS = {
    "ai-query": HttpAgent(AGENTS["ai-query"].bridge, with_ai_query),
    "pydantic-ai": HttpAgent(AGENTS["pydantic-ai"].bridge, with_pydantic_ai),
    "openai-agents": HttpAgent(AGENTS["openai-agents"].bridge, with_openai_agents),
    "langchain": HttpAgent(AGENTS["langchain"].bridge, with_langchain),
}
HTTP_AGENTS = {
    **ASYNC_HTTP_AGENTS,
    "langchain-sync": HttpAgent(AGENTS["langchain"].bridge, with_langchain_sync),
}

ROWS = [f"row {number}" for number in range(6)]


def levelling(request):
    """Answers with the level in the instruction, or proposes the next."""
    text = request.raw.decode()
    found = max(map(int, re.findall(r"level=(\d+)", text)))
    if "new_instruction" in text:
        return Reply(json.dumps({"new_instruction": f"level={found + 1}"}))
    if "Feedback" in text or "feedback" in text:
        return Reply(f"```\nlevel={found + 1}\n```")
    return Reply(f"<answer>{found}</answer>" if "<answer>" in text else str(found))


def default_adapter():
    def evaluate(example, response):
        return EvaluationResult(int(response) / 100, "Aim higher.")

    return DefaultAdapter(
        f"openai/{MODEL}", evaluate, litellm_batch_completion_kwargs={"max_tokens": CAP}
    )


GEPA_ROWS = [{"input": row, "answer": "", "additional_context": {}} for row in ROWS]


def reflection_lm():
    return LM(f"openai/{MODEL}", max_tokens=CAP)


# Each of these gives the level of the best so far.


def with_gepa(policy):
    with OPTIMIZERS["gepa"].bridge(policy) as stop:
        gepa.optimize(
            {"system": SEED},
            GEPA_ROWS,
            adapter=default_adapter(),
            reflection_lm=reflection_lm(),
            stop_callbacks=stop,
        )
    return stop, stop.best and level(stop.best["system"])


def with_dspy(policy):
    lm = dspy.LM(f"openai/{MODEL}", max_tokens=CAP, cache=False)
    program = dspy.Predict(dspy.Signature("question -> answer", SEED))
    examples = [dspy.Example(question=row).with_inputs("question") for row in ROWS]

    def metric(gold, pred, trace=None, pred_name=None, pred_trace=None):
        return int(pred.answer) / 100

    with dspy.context(lm=lm), OPTIMIZERS["dspy"].bridge(policy) as stop:
        arguments = {"gepa_kwargs": {"stop_callbacks": stop}, "num_threads": 6}
        optimizer = dspy.GEPA(metric, reflection_lm=lm, max_metric_calls=10**6, **arguments)
        optimizer.compile(program, trainset=examples)
    return stop, stop.best and level(stop.best.signature.instructions)


def adk_agent():
    return LlmAgent(
        name="solver", model=LiteLlm(f"openai/{MODEL}", max_tokens=CAP), instruction=SEED
    )


ADK_ROWS = [{"input": row, "expected": "50"} for row in ROWS]


def with_gepa_adk(policy):
    config = adk_config(
        reflection_model=LiteLlm(f"openai/{MODEL}", max_tokens=CAP), max_iterations=99
    )
    with gepa_adk_bridge.Bridge(policy, config) as stop:
        gepa_adk.run_sync(
            gepa_adk.evolve(adk_agent(), ADK_ROWS, scorer=Scorer(), config=stop.config)
        )
    return stop, stop.best is not None and level(stop.best.get("instruction", SEED))


def with_optuna(policy):
    study = optuna.create_study(direction="maximize")
    with optuna_bridge.Bridge(policy, study) as stop:
        study.optimize(
            lambda it: int(ask(f"level={it.number + 1}")),
            n_jobs=4,
            catch=openai.APIError,
            callbacks=[stop],
        )
    assert all(trial.state.is_finished() for trial in study.trials)
    return stop, max(trial.value or 0 for trial in study.trials)


HTTP_OPTIMIZERS = {
    "gepa": with_gepa,
    "dspy": with_dspy,
    "gepa-adk": with_gepa_adk,
    "optuna": with_optuna,
}


def adapter_task(**options):
    lm = reflection_lm()
    task = AdapterTask(default_adapter(), {"system": SEED}, reflection_lm=lm, **options)
    return task, GEPA_ROWS


def adk_task():
    def propose(component, candidate, trials):
        return f"level={level(candidate[component]) + 1}"

    return AgentTask(adk_agent(), scorer=Scorer(), propose=propose), ADK_ROWS
