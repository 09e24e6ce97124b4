"""The messages of a tool loop."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from gepa_stoppers import ConfigurationError, ToolResult

from ._text import encodable
from ._tools import Tool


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
        self._system = system and encodable(system)
        self.parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(
                    name=name, description=tool.description, parameters_json_schema=tool.schema
                )
                for name, tool in tools.items()
            ],
            instruction_parts=[InstructionPart(self._system)] if self._system else [],
        )
        if prompt is not None:
            self.add_prompt(prompt)
        if not self.messages:
            raise ConfigurationError("give a prompt, messages, or both")

    def contents(self) -> dict[str, object]:
        """What has been said, without the times and ids that differ from one run to the next."""
        parts = (part for message in self.messages for part in message.parts)
        said = [getattr(part, "content", getattr(part, "args", None)) for part in parts]
        return {"prompt": said, "system prompt": self._system}

    def add_prompt(self, text: str) -> None:
        self.messages.append(
            ModelRequest([UserPromptPart(encodable(text))], instructions=self._system)
        )

    def add_reply(self, reply: ModelResponse) -> None:
        self.messages.append(reply)

    def add_results(self, results: Sequence[ToolResult]) -> None:
        parts = [
            ToolReturnPart(
                each.tool_name,
                encodable(each.result),
                each.tool_call_id,
                outcome="failed" if each.is_error else "success",
            )
            for each in results
        ]
        self.messages.append(ModelRequest(parts, instructions=self._system))


def _message(given: object, index: int) -> ModelMessage:
    match given:
        case ModelRequest() | ModelResponse():
            return given
        case {"role": "system", "content": str(text)}:
            return ModelRequest([SystemPromptPart(encodable(text))])
        case {"role": "user", "content": str(text)}:
            return ModelRequest([UserPromptPart(encodable(text))])
        case {"role": "assistant", "content": str(text), **rest} if not rest.get("tool_calls"):
            return ModelResponse([TextPart(encodable(text))])
    raise ConfigurationError(
        f"messages[{index}]: give a message of an earlier result, or a mapping with a role "
        "(system, user or assistant) and text as its content"
    )
