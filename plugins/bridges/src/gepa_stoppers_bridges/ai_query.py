"""A policy as the hooks and the stop condition of ai-query's `generate_text` and `stream_text`."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from gepa_stoppers import ToolCall, ToolResult
from gepa_stoppers_meter import ModelName, Step

from ._extras import needs_extra

with needs_extra("ai-query", python="3.12"):
    from ai_query.model import LanguageModel
    from ai_query.types import (
        GenerateTextResult,
        Message,
        StepControl,
        StepFinishEvent,
        StepStartEvent,
        StopDecision,
        StreamChunk,
        Tool,
        Usage,
    )

    from ._agent import UNFINISHED, AgentSession, BlockBridge
    from ._meter import HostMeter, Part, report

__all__ = ["Bridge"]


class Bridge(BlockBridge):
    """`async with Bridge(policy) as stop: await generate_text(**stop.arguments(model=...))`"""

    _kind = "ai-query run"
    _how_to_attach = "give ai-query stop.arguments(...)"

    def arguments(
        self,
        *,
        model: LanguageModel,
        stop_when: Any = None,
        on_step_start: Any = None,
        on_step_finish: Any = None,
        **others: Any,
    ) -> dict[str, Any]:
        """The arguments that were given, with the policy added to the hooks and conditions.

        A condition alone would be asked neither before the first step nor after the last.
        """
        session = self._session
        provider: Any = _MeteredProvider(model.provider, session, self._meter)
        if tools := others.get("tools"):
            others["tools"] = {key: _MeteredTool(each, session) for key, each in tools.items()}

        # The arguments may serve many runs. Each is known by its first step, which is kept here
        # so that its id is not used again.
        runs: dict[int, tuple[object, object]] = {}

        async def start(event: StepStartEvent) -> StepControl | None:
            control: StepControl | None = await _call(session, on_step_start, event)
            if (control and control.stop) or await session.admit():
                return control
            return StepControl(stop=True, stop_reason=session.reason)

        async def finish(event: StepFinishEvent) -> None:
            step = event.step
            if step.finish_reason == _MeteredProvider.STOPPED:
                return
            calls = (ToolCall(each.id, each.name, each.arguments) for each in step.tool_calls)
            _, run = runs.setdefault(id(event.steps[0]), (event.steps[0], object()))
            session.replied(run, step.text, calls)
            for each in step.tool_results:
                session.answered(run, each.tool_call_id, each.result, failed=each.is_error)
            session.end_step(run)
            await _call(session, on_step_finish, event)

        async def condition(steps: object) -> StopDecision:
            if not await session.should_stop():
                return StopDecision(False)
            names = ", ".join(cause.name for cause in session.run.stopped_by)
            return StopDecision(True, names, session.reason)

        own = stop_when if isinstance(stop_when, list) else [stop_when] if stop_when else []
        return {
            "model": replace(model, provider=provider),
            "stop_when": [condition, *own],
            "on_step_start": start,
            "on_step_finish": finish,
            **others,
        }


async def _call(session: AgentSession, hook: Any, event: object) -> Any:
    with session.holding(errors=()):  # A stop may refuse a model call that the hook makes.
        result = hook(event) if hook else None
        return await result if inspect.isawaitable(result) else result
    return None


class _MeteredProvider:
    """In place of a call that is refused, it gives a last reply with the reason."""

    STOPPED = "stopped"
    """That reply's `finish_reason`."""

    def __init__(self, provider: Any, session: AgentSession, meter: HostMeter) -> None:
        self._provider, self._session, self._meter = provider, session, meter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._provider, name)

    async def generate(self, **request: Any) -> Any:
        with self._session.holding(errors=()):
            async with self._step(request) as step:
                reply = await self._provider.generate(**_capped(request, step))
                _report(step, reply.usage)
            return reply
        return GenerateTextResult(text=self._session.stop_message, finish_reason=self.STOPPED)

    async def stream(self, **request: Any) -> AsyncIterator[StreamChunk]:
        with self._session.holding(errors=()):
            async with (
                self._step(request) as step,
                aclosing(self._provider.stream(**_capped(request, step))) as chunks,
            ):
                async for chunk in chunks:
                    _report(step, chunk.usage)
                    yield chunk
            return
        yield StreamChunk(text=self._session.stop_message)
        yield StreamChunk(is_final=True, finish_reason=self.STOPPED)

    def _step(self, request: dict[str, Any]) -> Step:
        name = ModelName(request["model"], self._provider.name)
        tools = (
            (key, it.description, it.parameters) for key, it in (request["tools"] or {}).items()
        )
        parts, cap = _parts(request["messages"]), request.get("max_tokens")
        return self._meter.step_for(self._provider, name, parts, tools, cap, closing=True)


class _MeteredTool(Tool):
    """If a model call of its own is refused, it is answered with an error."""

    def __init__(self, tool: Tool, session: AgentSession) -> None:
        super().__init__(tool.description, tool.parameters, tool.execute, tool.context_parameter)
        self._tool, self._session = tool, session

    async def invoke(self, arguments: dict[str, Any], execution_context: Any) -> Any:
        done = await self._session.perform_here(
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
