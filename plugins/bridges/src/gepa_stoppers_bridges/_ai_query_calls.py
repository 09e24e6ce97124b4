"""ai-query's provider and tools on the meter, whose refusal must not lose the host's result."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

from ai_query.types import GenerateTextResult, Message, StreamChunk, Tool, Usage

from gepa_stoppers import ToolCall, ToolResult
from gepa_stoppers_meter import ModelName, Step

from ._agent_session import UNFINISHED, AgentSession
from ._meter import HostMeter, Part, report


class MeteredProvider:
    """In place of a call that is refused, it gives a last reply with the reason."""

    STOPPED = "stopped"
    """That reply's `finish_reason`."""

    def __init__(self, provider: Any, loop: AgentSession, meter: HostMeter) -> None:
        self._provider, self._loop, self._meter = provider, loop, meter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._provider, name)

    async def generate(self, **request: Any) -> Any:
        with self._loop.holding(errors=()):
            async with self._step(request) as step:
                reply = await self._provider.generate(**_capped(request, step))
                _report(step, reply.usage)
            return reply
        return GenerateTextResult(text=self._loop.stop_message, finish_reason=self.STOPPED)

    async def stream(self, **request: Any) -> AsyncIterator[StreamChunk]:
        with self._loop.holding(errors=()):
            async with (
                self._step(request) as step,
                aclosing(self._provider.stream(**_capped(request, step))) as chunks,
            ):
                async for chunk in chunks:
                    _report(step, chunk.usage)
                    yield chunk
            return
        yield StreamChunk(text=self._loop.stop_message)
        yield StreamChunk(is_final=True, finish_reason=self.STOPPED)

    def _step(self, request: dict[str, Any]) -> Step:
        name = ModelName(request["model"], self._provider.name)
        tools = (
            (key, it.description, it.parameters) for key, it in (request["tools"] or {}).items()
        )
        parts, cap = _parts(request["messages"]), request.get("max_tokens")
        return self._meter.step_for(self._provider, name, parts, tools, cap, closing=True)


class MeteredTool(Tool):
    """If a model call of its own is refused, it is answered with an error."""

    def __init__(self, tool: Tool, loop: AgentSession) -> None:
        super().__init__(tool.description, tool.parameters, tool.execute, tool.context_parameter)
        self._tool, self._loop = tool, loop

    async def invoke(self, arguments: dict[str, Any], execution_context: Any) -> Any:
        done = await self._loop.perform_here(
            lambda it: self._tool.invoke(it, execution_context), arguments
        )
        return done[0] if done else UNFINISHED


def _capped(request: dict[str, Any], step: Step) -> dict[str, Any]:
    return request | {"max_tokens": step.cap} if step.cap else request


def _report(step: Step, used: Usage | None) -> None:
    if used:
        written = max(used.output_tokens, used.total_tokens - used.input_tokens)
        report(step, used.input_tokens, written, used.cached_tokens)


def _parts(messages: list[Message]) -> Iterator[Part]:
    for message in messages:
        for part in [message.content] if isinstance(message.content, str) else message.content:
            if call := getattr(part, "tool_call", None):
                yield message.role, ToolCall(call.id, call.name, call.arguments)
            elif answer := getattr(part, "tool_result", None):
                yield message.role, ToolResult(answer.tool_call_id, "", str(answer.result))
            else:
                yield message.role, getattr(part, "text", part)
