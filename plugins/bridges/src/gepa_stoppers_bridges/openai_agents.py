"""A policy as the run hooks and the tool use behaviour of the OpenAI Agents SDK."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from gepa_stoppers import ConfigurationError, Stopped

from ._extras import needs_extra

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        FunctionToolResult,
        ItemHelpers,
        MaxTurnsExceeded,
        ModelResponse,
        RunContextWrapper,
        RunErrorDetails,
        Tool,
        ToolsToFinalOutputResult,
        default_tool_error_function,
    )
    from agents.lifecycle import RunHooksBase
    from agents.tool_context import ToolContext

    from ._agent import BlockBridge
    from ._agent_session import AgentSession
    from ._openai_calls import OPENAI_CALLS, tool_call

__all__ = ["Bridge"]


class _Run(AgentSession):
    so_far: RunErrorDetails | None = None
    """The SDK attaches this only to its own errors, which the meter's refusal is not."""


class Bridge(BlockBridge, RunHooksBase[Any, Agent[Any]]):
    """`Agent(..., tool_use_behavior=stop)`, then `async with stop: Runner.run(..., hooks=stop)`

    The SDK can return early only after function tools, with the reason as its `final_output`.
    A stop anywhere else raises `MaxTurnsExceeded`, whose `run_data` has the run so far.
    """

    _kind = "OpenAI Agents run"
    _how_to_attach = "give the Runner hooks=stop"
    _loop_type = _Run
    _stop_error = MaxTurnsExceeded
    _wraps_tools = False

    async def __call__(
        self, context: RunContextWrapper[Any], results: list[FunctionToolResult]
    ) -> ToolsToFinalOutputResult:
        loop = self._loop
        if not loop.run.state.total_evaluations:
            raise ConfigurationError("the policy sees no model calls: give the Runner hooks=stop")
        if await loop.should_stop():
            return ToolsToFinalOutputResult(True, loop.stop_message)
        return ToolsToFinalOutputResult(False)

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[Any],
    ) -> None:
        loop = self._loop
        if not isinstance(context, ToolContext):
            same_run = loop.so_far and loop.so_far.context_wrapper is context
            replies = loop.so_far.raw_responses if loop.so_far and same_run else []
            loop.so_far = RunErrorDetails(list(input_items), [], replies, agent, context, [], [])
        if not await loop.admit():
            raise MaxTurnsExceeded(loop.stop_message)

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        loop = self._loop
        if loop.so_far and loop.so_far.context_wrapper is context:
            loop.so_far.raw_responses.append(response)
        text = "".join(ItemHelpers.extract_last_text(item) or "" for item in response.output)
        calls = (
            tool_call(item.call_id, item.name, item.arguments)
            for item in response.output
            if item.type == "function_call"
        )
        loop.replied(text, calls)

    async def on_tool_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object
    ) -> None:
        if isinstance(context, ToolContext):
            # The SDK turns a tool's exception into this text, and marks it in no other way.
            failure = default_tool_error_function(context, Exception())
            failed = isinstance(result, str) and result.startswith(failure)
            self._loop.answered(context.tool_call_id, result, failed=failed)

    @property
    def _loop(self) -> _Run:
        return cast(_Run, super()._loop)

    @contextmanager
    def _hosting(self, loop: AgentSession) -> Iterator[list[Exception]]:
        run = cast(_Run, loop)
        with super()._hosting(run) as raised, OPENAI_CALLS.using(self._meter):
            try:
                yield raised
            except Stopped:
                if run.so_far is None:
                    raise
                with run.holding():
                    raise
                error = MaxTurnsExceeded(run.stop_message)
                error.run_data = run.so_far
                raise error from None
