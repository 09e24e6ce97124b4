"""Each agent framework, with a model in this process that follows a `Script`."""

import asyncio
import inspect
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import agents
import ai_query
import pydantic_ai
from agents.testing import assistant_message, function_call
from ai_query.providers.faux import FauxResponse, faux
from langchain.agents import create_agent
from langchain.chat_models import BaseChatModel
from langchain.messages import AIMessage, ToolMessage
from langchain.tools import ToolException, tool
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic_ai.models.function import FunctionModel

from gepa_stoppers import run_sync
from gepa_stoppers_bridges import ai_query as ai_query_bridge
from gepa_stoppers_bridges import langchain, openai_agents
from gepa_stoppers_bridges import pydantic_ai as pydantic_ai_bridge

agents.set_tracing_disabled(True)


@dataclass
class Script:
    """The model calls `work` twice a step, until the step at which it answers or fails."""

    answers_at: int = 20
    fails_at: int = 0
    tokens: tuple[int, int] = (10, 5)
    on_reply: Any = lambda step: None
    on_work: Any = lambda step: "worked"
    calls: int = 0
    cap: int | None = None

    def reply(self, cap):
        """The ids of the next reply's tool calls."""
        self.calls, self.cap = self.calls + 1, cap
        if cap:
            self.tokens = self.tokens[0], min(cap, self.tokens[1])
        if self.calls == self.fails_at:
            raise ConnectionError("the model is down")
        self.on_reply(self.calls)
        return [] if self.calls >= self.answers_at else [f"call-{self.calls}{x}" for x in "ab"]

    def arguments(self):
        return {"step": self.calls}

    async def work(self, step: int) -> str:
        """Does some work."""
        return await asyncio.to_thread(self.on_work, step)


class Conversation(NamedTuple):
    called: list[str]
    answers: dict[str, str]


def ai_query_arguments(script):
    async def respond(call):
        ids = await asyncio.to_thread(script.reply, call.kwargs.get("max_tokens"))
        calls = [ai_query.types.ToolCall(id, "work", script.arguments()) for id in ids]
        usage = ai_query.types.Usage(*script.tokens, total_tokens=sum(script.tokens))
        return FauxResponse(text="" if ids else "done", tool_calls=calls, usage=usage)

    work = ai_query.tool(description="Works.")(script.work)
    return {"model": faux(responses=[respond] * 30), "prompt": "Go.", "tools": {"work": work}}


async def arun_ai_query(stop, script):
    async with stop:
        result = await ai_query.generate_text(**stop.arguments(**ai_query_arguments(script)))
    answers = {each.tool_call_id: each.result for each in result.tool_results}
    return Conversation([call.id for call in result.tool_calls], answers)


def pydantic_model(script):
    async def respond(messages, info):
        ids = await asyncio.to_thread(script.reply, (info.model_settings or {}).get("max_tokens"))
        parts = [pydantic_ai.ToolCallPart("work", script.arguments(), id) for id in ids]
        usage = pydantic_ai.RequestUsage(
            input_tokens=script.tokens[0], output_tokens=script.tokens[1]
        )
        return pydantic_ai.ModelResponse(parts or [pydantic_ai.TextPart("done")], usage=usage)

    return FunctionModel(respond)


def pydantic_agent(stop, script):
    async def work(step: int) -> str:
        try:
            return await script.work(step)
        except ValueError as error:
            raise pydantic_ai.exceptions.ToolFailed(str(error)) from None

    return pydantic_ai.Agent(pydantic_model(script), tools=[work], capabilities=[stop])


async def arun_pydantic_ai(stop, script):
    try:
        messages = (await pydantic_agent(stop, script).run("Go.")).all_messages()
    except pydantic_ai.UsageLimitExceeded as stopped:
        messages = stopped.conversation.messages
    parts = [part for message in messages for part in message.parts]
    return Conversation(
        [part.tool_call_id for part in parts if part.part_kind == "tool-call"],
        {part.tool_call_id: part.content for part in parts if part.part_kind == "tool-return"},
    )


class OpenAIModel(agents.Model):
    def __init__(self, script):
        self.script = script

    async def get_response(self, *args, **kwargs):
        ids = await asyncio.to_thread(self.script.reply, kwargs["model_settings"].max_tokens)
        arguments = json.dumps(self.script.arguments())
        output = [function_call("work", arguments, call_id=id) for id in ids]
        read, written = self.script.tokens
        usage = agents.Usage(1, input_tokens=read, output_tokens=written)
        return agents.ModelResponse(output or [assistant_message("done")], usage, None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


def openai_agent(script, **options):
    work = agents.function_tool(script.work)
    return agents.Agent("worker", model=OpenAIModel(script), tools=[work], **options)


def openai_conversation(items):
    raw = [item.to_input_item() for item in items]
    return Conversation(
        [item["call_id"] for item in raw if item["type"] == "function_call"],
        {item["call_id"]: item["output"] for item in raw if item["type"] == "function_call_output"},
    )


async def arun_openai_agents(stop, script):
    agent = openai_agent(script, tool_use_behavior=stop)
    try:
        async with stop:
            result = await agents.Runner.run(agent, "Go.", hooks=stop, max_turns=30)
    except agents.MaxTurnsExceeded as stopped:
        result = stopped.run_data
    return openai_conversation(result.new_items)


class ChatModel(BaseChatModel):
    script: Any
    max_tokens: int | None = None

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(max_tokens=options.get("max_tokens"))

    def _generate(self, messages, stop=None, run_manager=None, **options):
        ids, (read, written) = self.script.reply(options.get("max_tokens")), self.script.tokens
        calls = [{"id": id, "name": "work", "args": self.script.arguments()} for id in ids]
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        reply = AIMessage("" if ids else "done", tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def langchain_agent(stop, script, **options):
    @tool
    def work(step: int) -> str:
        """Does some work."""
        try:
            return script.on_work(step)
        except ValueError as error:
            raise ToolException(str(error)) from None

    work.handle_tool_error = True
    return create_agent(ChatModel(script=script), [work], middleware=[stop], **options)


def langchain_conversation(state):
    messages = state["messages"]
    return Conversation(
        [call["id"] for m in messages if isinstance(m, AIMessage) for call in m.tool_calls],
        {m.tool_call_id: m.text for m in messages if isinstance(m, ToolMessage)},
    )


def run_langchain(stop, script):
    agent = langchain_agent(stop, script)
    with stop:
        state = agent.invoke({"messages": "Go."})
    return langchain_conversation(state)


async def arun_langchain(stop, script):
    agent = langchain_agent(stop, script)
    async with stop:
        state = await agent.ainvoke({"messages": "Go."})
    return langchain_conversation(state)


class AgentHost(NamedTuple):
    bridge: type
    drive: Any

    def run(self, stop, script):
        if inspect.iscoroutinefunction(self.drive):
            return run_sync(self.drive(stop, script))
        return self.drive(stop, script)


ASYNC_AGENTS = {
    "ai-query": AgentHost(ai_query_bridge.Bridge, arun_ai_query),
    "pydantic-ai": AgentHost(pydantic_ai_bridge.Bridge, arun_pydantic_ai),
    "openai-agents": AgentHost(openai_agents.Bridge, arun_openai_agents),
    "langchain": AgentHost(langchain.Bridge, arun_langchain),
}
AGENTS = {**ASYNC_AGENTS, "langchain-sync": AgentHost(langchain.Bridge, run_langchain)}
