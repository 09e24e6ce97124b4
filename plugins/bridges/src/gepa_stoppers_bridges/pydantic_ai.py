"""A policy as a pydantic-ai capability."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn

from gepa_stoppers import ToolCall

from ._extras import needs_extra

with needs_extra("pydantic-ai"):
    from pydantic_ai import AgentRunResult, RunContext, UsageLimitExceeded
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelMessage, ModelResponse, RetryPromptPart, ToolReturnPart
    from pydantic_ai.models import Model, ModelRequestContext

    from ._agent import AgentBridge
    from ._agent_session import UNFINISHED, AgentSession
    from ._pydantic_ai_calls import MeteredModel

__all__ = ["Bridge"]


class Bridge(AgentBridge, AbstractCapability[Any]):
    """`Agent(model, capabilities=[stop := Bridge(policy)])`

    A stop raises `UsageLimitExceeded`, as pydantic-ai's own limits do, with the `conversation`.
    """

    _kind = "pydantic-ai run"

    def get_ordering(self) -> CapabilityOrdering:
        """Nearest to the calls, so that it sees the model that is used, and no call that is not."""
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model | None:
        loop = self._current.get(None)
        return MeteredModel(model, loop, self._meter) if loop else None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        loop = await self._open()
        async with loop.block:
            result: AgentRunResult[Any] = await handler()
            _hear_answers(loop, result.all_messages())
            return result
        raise UsageLimitExceeded(loop.stop_message)  # The stop has left the block.

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> NoReturn:
        """A run that has stopped ends here: `wrap_run` could not raise a stopper's own error."""
        if isinstance(error, UsageLimitExceeded) and self._loop.halted:
            await self._loop.block.aclose()
        raise error

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        loop = self._loop
        _hear_answers(loop, request_context.messages)
        if not await loop.admit():
            raise UsageLimitExceeded(loop.stop_message)
        if request_context.streaming:  # The caller's task reads the stream, out of reach.
            response = await handler(request_context)
        elif done := await loop.perform(handler, request_context):
            (response,) = done
        else:
            raise UsageLimitExceeded(loop.stop_message)
        calls = (
            ToolCall(part.tool_call_id, part.tool_name, part.args_as_dict())
            for part in response.tool_calls
        )
        loop.replied(response.text or "", calls)
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        if done := await self._loop.perform(handler, args):
            return done[0]
        raise ToolFailed(UNFINISHED)


def _hear_answers(loop: AgentSession, messages: Sequence[ModelMessage]) -> None:
    for part in messages[-1].parts:
        if isinstance(part, ToolReturnPart | RetryPromptPart):
            failed = isinstance(part, RetryPromptPart) or part.outcome != "success"
            loop.answered(part.tool_call_id, part.content, failed=failed)
