"""A policy as a pydantic-ai capability."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NoReturn

from gepa_stoppers import Stopped, ToolCall, ToolResult
from gepa_stoppers_meter import ModelName, Step

from ._extras import needs_extra

with needs_extra("pydantic-ai"):
    from pydantic_ai import AgentRunResult, RequestUsage, RunContext, UsageLimitExceeded
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelMessage, ModelResponse, RetryPromptPart, ToolReturnPart
    from pydantic_ai.models import Model, ModelRequestContext, StreamedResponse
    from pydantic_ai.models.wrapper import WrapperModel

    from ._agent import UNFINISHED, AgentBridge, AgentSession
    from ._meter import HostMeter, Part, report

__all__ = ["Bridge"]

_ROLES = {"system-prompt": "system", "user-prompt": "user"}


class Bridge(AgentBridge, AbstractCapability[Any]):
    """`Agent(model, capabilities=[stop := Bridge(policy)])`

    A stop raises `UsageLimitExceeded`, as pydantic-ai's own limits do, with the `conversation`.
    """

    _kind = "pydantic-ai run"
    _stop_error = UsageLimitExceeded

    def get_ordering(self) -> CapabilityOrdering:
        """Nearest to the calls, so that it sees the model that is used, and no call that is not."""
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model | None:
        session = self._current.get(None)
        return _MeteredModel(model, session, self._meter) if session else None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        session = await self._open()
        async with session.block:
            result: AgentRunResult[Any] = await handler()
            _record_results(session, result.all_messages())
            return result
        raise UsageLimitExceeded(session.stop_message)  # The stop has left the block.

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> NoReturn:
        """A run that has stopped ends here: `wrap_run` could not raise a stopper's own error."""
        session = self._current.get()
        if isinstance(error, Stopped):  # It refused a call of the user's own, as in a validator.
            with session.holding():
                raise error
            _record_results(session, ctx.messages)
            error = UsageLimitExceeded(session.stop_message)
        if isinstance(error, UsageLimitExceeded) and session.halted:
            async with session.block:
                raise error
        raise error

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        session = self._session
        _record_results(session, request_context.messages)
        session.end_step(None)
        if not await session.admit():
            raise UsageLimitExceeded(session.stop_message)
        if request_context.streaming:  # The caller's task reads the stream, out of reach.
            response = await handler(request_context)
        elif done := await session.perform(handler, request_context):
            (response,) = done
        else:
            raise UsageLimitExceeded(session.stop_message)
        calls = (
            ToolCall(part.tool_call_id, part.tool_name, part.args_as_dict())
            for part in response.tool_calls
        )
        session.replied(None, response.text or "", calls)
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        if done := await self._session.perform(handler, args):
            return done[0]
        raise ToolFailed(UNFINISHED)


def _record_results(session: AgentSession, messages: Sequence[ModelMessage]) -> None:
    for part in messages[-1].parts if messages else ():
        if isinstance(part, ToolReturnPart | RetryPromptPart):
            failed = isinstance(part, RetryPromptPart) or part.outcome != "success"
            session.answered(None, part.tool_call_id, part.content, failed=failed)


class _MeteredModel(WrapperModel):
    """A stream is opened by the task that reads it, which only a model's wrapper reaches."""

    def __init__(self, model: Model, session: AgentSession, meter: HostMeter) -> None:
        super().__init__(model)
        self._session, self._meter = session, meter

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
        with self._session.holding(errors=()):
            async with self._step(messages, model_settings, model_request_parameters) as step:
                request = messages, _capped(model_settings, step), model_request_parameters
                async with self.wrapped.request_stream(*request, run_context) as stream:
                    yield stream
                _report(step, stream.get().usage)
            return
        raise UsageLimitExceeded(self._session.stop_message)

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
