"""Makes each request of pydantic-ai to a model a step of the meter."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai import ModelResponse, RequestUsage, UsageLimitExceeded
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from gepa_stoppers import ToolCall, ToolResult
from gepa_stoppers_meter import ModelName, Step

from ._agent_session import AgentSession
from ._meter import HostMeter, Part, report

_ROLES = {"system-prompt": "system", "user-prompt": "user"}


class MeteredModel(WrapperModel):
    """A stream is opened by the task that reads it, which only a model's wrapper reaches."""

    def __init__(self, model: Model, loop: AgentSession, meter: HostMeter) -> None:
        super().__init__(model)
        self._loop, self._meter = loop, meter

    async def request(
        self, messages: Any, model_settings: Any, model_request_parameters: Any
    ) -> ModelResponse:
        async with self._step(messages, model_settings, model_request_parameters) as step:
            settings = _capped(model_settings, step)
            response = await self.wrapped.request(messages, settings, model_request_parameters)
            _report(step, response.usage)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: Any,
        model_settings: Any,
        model_request_parameters: Any,
        run_context: Any = None,
    ) -> AsyncIterator[StreamedResponse]:
        with self._loop.holding(errors=()):
            async with self._step(messages, model_settings, model_request_parameters) as step:
                request = messages, _capped(model_settings, step), model_request_parameters
                async with self.wrapped.request_stream(*request, run_context) as stream:
                    yield stream
                _report(step, stream.get().usage)
            return
        raise UsageLimitExceeded(self._loop.stop_message)

    def _step(self, messages: Any, settings: Any, parameters: Any) -> Step:
        name = ModelName(self.model_name, self.system, self.base_url or "")
        declared = (*parameters.function_tools, *parameters.output_tools)
        tools = ((it.name, it.description, it.parameters_json_schema) for it in declared)
        cap = {**(self.settings or {}), **(settings or {})}.get("max_tokens")
        parts = _parts(messages, parameters)
        return self._meter.step_for(self.wrapped, name, parts, tools, cap, closing=True)


def _capped(settings: Any, step: Step) -> Any:
    return {**(settings or {}), "max_tokens": step.cap} if step.cap else settings


def _report(step: Step, used: RequestUsage) -> None:
    if not used.unmeasured_requests:
        report(step, used.input_tokens, used.output_tokens, used.cache_read_tokens)


def _parts(messages: Any, parameters: Any) -> Iterator[Part]:
    yield from (("system", each.content) for each in parameters.instruction_parts or ())
    for part in (part for message in messages for part in message.parts):
        role, content = _ROLES.get(part.part_kind, "assistant"), getattr(part, "content", "")
        if part.part_kind.endswith("tool-call"):
            yield role, ToolCall(part.tool_call_id, part.tool_name, part.args_as_dict())
        elif hasattr(part, "tool_call_id"):
            yield role, ToolResult(part.tool_call_id, "", str(content))
        else:
            yield from ((role, it) for it in (content if isinstance(content, list) else [content]))
