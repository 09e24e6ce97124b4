"""A policy as the run hooks and the tool use behaviour of the OpenAI Agents SDK."""

from __future__ import annotations

import json
from typing import Any

from gepa_stoppers import ConfigurationError

from ._extras import needs_extra

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        FunctionToolResult,
        ItemHelpers,
        MaxTurnsExceeded,
        ModelResponse,
        RunContextWrapper,
        Tool,
        ToolsToFinalOutputResult,
        default_tool_error_function,
    )
    from agents.lifecycle import RunHooksBase
    from agents.tool_context import ToolContext

    from gepa_stoppers_llm import ToolCall

    from ._agent import BlockBridge
    from ._prices import ModelName, Tokens

__all__ = ["Bridge"]


class Bridge(BlockBridge, RunHooksBase[Any, Agent[Any]]):
    """`Agent(..., tool_use_behavior=stop)`, then `async with stop: Runner.run(..., hooks=stop)`

    The SDK can return early only after function tools, with the reason as its `final_output`.
    A stop anywhere else raises `MaxTurnsExceeded`, whose `run_data` has the run so far.
    """

    _kind = "OpenAI Agents run"
    _stop_error = MaxTurnsExceeded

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
        if not await self._loop.admit(ModelName.of(agent.model)):
            raise MaxTurnsExceeded(self._loop.stop_message)

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        used, cache = response.usage, response.usage.input_tokens_details
        tokens = Tokens(
            used.input_tokens, used.output_tokens, cache.cached_tokens, cache.cache_write_tokens
        )
        self._loop.spent(ModelName.of(agent.model), tokens)
        text = "".join(ItemHelpers.extract_last_text(item) or "" for item in response.output)
        calls = (
            ToolCall(item.call_id, item.name, _arguments(item.arguments))
            for item in response.output
            if item.type == "function_call"
        )
        self._loop.replied(text, calls)

    async def on_tool_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object
    ) -> None:
        if isinstance(context, ToolContext):
            # The SDK turns a tool's exception into this text, and marks it in no other way.
            failure = default_tool_error_function(context, Exception())
            failed = isinstance(result, str) and result.startswith(failure)
            self._loop.answered(context.tool_call_id, result, failed=failed)


def _arguments(text: str) -> dict[str, Any]:
    """A model may write anything here."""
    try:
        parsed = json.loads(text or "{}")
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"INVALID_JSON": text}
