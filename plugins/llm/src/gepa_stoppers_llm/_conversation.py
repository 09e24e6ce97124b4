"""The messages of a tool loop, and a running bound on the tokens that they come to."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence

from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from gepa_stoppers import ConfigurationError

from ._results import ToolResult
from ._tools import Tool

# No token is shorter than a byte. These allow for what a provider adds around the bytes: role
# markers, a chat template's preamble, and instructions on how to call tools.
_TOKENS_AROUND_PART = 32
_TOKENS_AROUND_REQUEST = 128
_TOKENS_AROUND_TOOLS = 1024


class Conversation:
    def __init__(
        self,
        earlier: Iterable[object],
        prompt: str | None,
        system: str | None,
        tools: Mapping[str, Tool],
    ) -> None:
        self.messages = [_message(each, index) for index, each in enumerate(earlier)]
        requests = [each for each in self.messages if isinstance(each, ModelRequest)]
        if system is None and requests:
            system = requests[-1].instructions
        self._system = system and _encodable(system)
        self.parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(
                    name=name, description=tool.description, parameters_json_schema=tool.schema
                )
                for name, tool in tools.items()
            ],
            instruction_parts=[InstructionPart(self._system)] if self._system else [],
        )
        self.has_media = any(_is_media(part) for each in self.messages for part in each.parts)
        self.input_bound = (
            _TOKENS_AROUND_REQUEST
            + _bytes(self._system or "")
            + _tools_bound(tools)
            + sum(map(_bound, self.messages))
        )
        """The most input tokens that the next call can have."""
        if prompt is not None:
            self.add_prompt(prompt)
        if not self.messages:
            raise ConfigurationError("give a prompt, messages, or both")

    def add_prompt(self, text: str) -> None:
        self._add(ModelRequest([UserPromptPart(_encodable(text))], instructions=self._system))

    def add_reply(self, reply: ModelResponse) -> None:
        if is_measured(reply):
            # The provider's count replaces ours, which is several times too high. It covers
            # the reply too, as hidden reasoning may be sent back with it.
            self.input_bound = _TOKENS_AROUND_REQUEST + reply.usage.total_tokens
        self._add(reply)

    def add_results(self, results: Sequence[ToolResult]) -> None:
        parts = [
            ToolReturnPart(
                each.tool_name,
                _encodable(each.result),
                each.tool_call_id,
                outcome="failed" if each.is_error else "success",
            )
            for each in results
        ]
        self._add(ModelRequest(parts, instructions=self._system))

    def _add(self, message: ModelMessage) -> None:
        self.messages.append(message)
        self.input_bound += _bound(message)


def is_measured(reply: ModelResponse) -> bool:
    """No real call has an empty input, though some servers send zeros in place of a count."""
    return reply.usage.input_tokens > 0 and not reply.usage.unmeasured_requests


def _message(given: object, index: int) -> ModelMessage:
    match given:
        case ModelRequest() | ModelResponse():
            return given
        case {"role": "system", "content": str(text)}:
            return ModelRequest([SystemPromptPart(_encodable(text))])
        case {"role": "user", "content": str(text)}:
            return ModelRequest([UserPromptPart(_encodable(text))])
        case {"role": "assistant", "content": str(text), **rest} if not rest.get("tool_calls"):
            return ModelResponse([TextPart(_encodable(text))])
    raise ConfigurationError(
        f"messages[{index}]: give a message of an earlier result, or a mapping with a role "
        "(system, user or assistant) and text as its content"
    )


def _is_media(part: object) -> bool:
    if isinstance(part, UserPromptPart) and not isinstance(part.content, str):
        return not all(isinstance(item, str) for item in part.content)
    return bool(getattr(part, "files", None)) or getattr(part, "part_kind", None) == "file"


def _bound(message: ModelMessage) -> int:
    return sum(_TOKENS_AROUND_PART + _part_bytes(part) for part in message.parts)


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


def _encodable(text: str) -> str:
    """A lone surrogate, as in the name of some files, would make every later request fail."""
    return text.encode(errors="replace").decode()
