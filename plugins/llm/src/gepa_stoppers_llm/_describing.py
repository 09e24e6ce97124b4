"""Shows the meter a request that it cannot read on the wire, as Chat Completions would have it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_ai import models
from pydantic_ai.messages import (
    ModelMessage,
    RetryPromptPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models import ModelRequestParameters

from ._providers import unwrapped

_ON_HTTP = (
    *("OpenAIChatModel", "OpenAIResponsesModel", "AnthropicModel", "GoogleModel"),
    *("BedrockConverseModel", "GroqModel", "MistralModel", "HuggingFaceModel"),
)
"""Their wire formats are the meter's."""
_SERVER_SIDE = ("google_interactions_native_tools", "openai_native_tools", "xai_agent_count")
_ROLES = {"system-prompt": "system", "user-prompt": "user"}


def is_seen_on_http(connected: models.Model, settings: Mapping[str, Any]) -> bool:
    """A reply that is queued in the background is fetched by later requests, which are no calls."""
    members = getattr(unwrapped(connected), "models", None)  # A FallbackModel's.
    if members is not None:
        return all(is_seen_on_http(each, settings) for each in members)
    is_known = any(kind.__name__ in _ON_HTTP for kind in type(unwrapped(connected)).__mro__)
    return is_known and not settings.get("openai_background")


def described(
    messages: Sequence[ModelMessage],
    parameters: ModelRequestParameters,
    settings: Mapping[str, Any],
) -> dict[str, Any]:
    system = [
        {"role": "system", "content": it.content} for it in parameters.instruction_parts or ()
    ]
    tools: list[object] = [{"type": name} for name in _SERVER_SIDE if settings.get(name)]
    for tool in parameters.function_tools:
        about = {"description": tool.description, "parameters": tool.parameters_json_schema}
        tools.append({"type": "function", "function": {"name": tool.name, **about}})
    return {
        "messages": [*system, *(each for message in messages for each in _messages(message))],
        "tools": tools,
        "previous_response_id": settings.get("xai_previous_response_id"),
        **(settings.get("extra_body") or {}),
    }


def _messages(message: ModelMessage) -> Iterator[dict[str, Any]]:
    calls = []
    for part in message.parts:
        if isinstance(part, ToolCallPart):
            function = {"name": part.tool_name, "arguments": part.args_as_json_str()}
            calls.append({"id": part.tool_call_id, "type": "function", "function": function})
        elif isinstance(part, ToolReturnPart | RetryPromptPart):
            yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": str(part.content)}
        elif isinstance(part, ThinkingPart):
            yield {"role": "assistant", "content": part.content + (part.signature or "")}
        else:
            role = _ROLES.get(part.part_kind, "assistant")
            yield {"role": role, "content": _content(getattr(part, "content", ""))}
    if calls:
        yield {"role": "assistant", "tool_calls": calls}


def _content(content: object) -> object:
    if isinstance(content, str):
        return content
    items = content if isinstance(content, list | tuple) else [content]
    return [
        {"type": "text", "text": it} if isinstance(it, str) else {"type": "file"} for it in items
    ]
