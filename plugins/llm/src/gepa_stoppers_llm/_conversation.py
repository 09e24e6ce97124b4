"""The messages of a tool loop, and a running bound on the tokens that they come to."""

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

from gepa_stoppers import ConfigurationError

from ._results import ToolResult
from ._text import encodable
from ._token_bounds import has_no_bound, measured_bound, message_bound, preamble_bound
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
        self.has_media = any(map(has_no_bound, self.messages))
        preamble = preamble_bound(self._system, tools)
        self.input_bound = preamble + sum(map(message_bound, self.messages))
        """The most input tokens that the next call can have."""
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
        self._add(ModelRequest([UserPromptPart(encodable(text))], instructions=self._system))

    def add_reply(self, reply: ModelResponse) -> None:
        if is_measured(reply):  # The provider's count replaces ours, which is several times higher.
            self.input_bound = measured_bound(reply)
        self._add(reply)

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
        self._add(ModelRequest(parts, instructions=self._system))

    def _add(self, message: ModelMessage) -> None:
        self.messages.append(message)
        self.input_bound += message_bound(message)


def is_measured(reply: ModelResponse) -> bool:
    """No real call has an empty input, though some servers send zeros in place of a count."""
    return reply.usage.input_tokens > 0 and not reply.usage.unmeasured_requests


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
