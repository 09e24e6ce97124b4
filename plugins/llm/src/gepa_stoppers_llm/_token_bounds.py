"""The most input tokens that the pieces of a request can come to, whatever the tokenizer."""

from __future__ import annotations

import json
from collections.abc import Mapping

from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from ._tools import Tool

# No token is shorter than a byte. These allow for what a provider adds around the bytes: role
# markers, a chat template's preamble, and instructions on how to call tools.
_TOKENS_AROUND_PART = 32
_TOKENS_AROUND_REQUEST = 128
_TOKENS_AROUND_TOOLS = 1024


def preamble_bound(system: str | None, tools: Mapping[str, Tool]) -> int:
    """For a request with no messages."""
    return _TOKENS_AROUND_REQUEST + _bytes(system or "") + _tools_bound(tools)


def measured_bound(reply: ModelResponse) -> int:
    """For all that led to `reply`, and its output, as hidden reasoning may be sent back with it."""
    return _TOKENS_AROUND_REQUEST + reply.usage.total_tokens


def message_bound(message: ModelMessage) -> int:
    return sum(_TOKENS_AROUND_PART + _part_bytes(part) for part in message.parts)


def has_no_bound(message: ModelMessage) -> bool:
    """What an image or a file costs does not follow from its size."""
    return any(map(_is_media, message.parts))


def _is_media(part: object) -> bool:
    if isinstance(part, UserPromptPart) and not isinstance(part.content, str):
        return not all(isinstance(item, str) for item in part.content)
    return bool(getattr(part, "files", None)) or getattr(part, "part_kind", None) == "file"


def _part_bytes(part: object) -> int:
    match part:
        case ToolCallPart():
            return _json_bytes([part.tool_call_id, part.tool_name, part.args])
        case ToolReturnPart():
            return _json_bytes([part.tool_call_id, part.tool_name, part.content])
        case ThinkingPart():
            return _bytes(part.content + (part.signature or ""))
    return _bytes(str(getattr(part, "content", part)))


def _tools_bound(tools: Mapping[str, Tool]) -> int:
    """Chat templates print schemas indented, which is measured at the widest in use."""
    described = [[name, tool.description, tool.schema] for name, tool in tools.items()]
    return _TOKENS_AROUND_TOOLS + len(json.dumps(described, indent=4)) if tools else 0


def _json_bytes(value: object) -> int:
    return _bytes(json.dumps(value, ensure_ascii=False, default=str))


def _bytes(text: str) -> int:
    return len(text.encode(errors="replace"))
