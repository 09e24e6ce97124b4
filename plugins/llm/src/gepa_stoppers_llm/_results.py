"""What a tool loop shows its stoppers, and gives its caller."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gepa_stoppers import Result, StopperState

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelMessage

SKIPPED = "Error: the run stopped, so this tool was not called."
CANCELLED = "Error: the run stopped during this call, which may have had part of its effect."


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class ToolResult:
    """What the model is told of one tool call."""

    tool_call_id: str
    tool_name: str
    result: str

    @property
    def is_error(self) -> bool:
        return self.result.startswith("Error:")


@dataclass(frozen=True, kw_only=True)
class StepResult(StopperState):
    """The run's state after one reply and its tool calls. Results are in the order of the calls."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_results: tuple[ToolResult, ...] = ()
    truncated: bool = False
    """Whether the output cap, a content filter, a stop or a lost connection cut the reply short."""


StopCondition = Callable[[StepResult], bool | Awaitable[bool]]


@dataclass(frozen=True)
class TokenUsage:
    """The tokens of a loop's own model calls."""

    input_tokens: int = 0
    """Cached tokens included."""
    output_tokens: int = 0
    """Reasoning included."""
    unmeasured_calls: int = 0
    """Calls whose usage never arrived. They are counted above at their reservation."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: TokenUsage) -> TokenUsage:
        return TokenUsage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.unmeasured_calls + other.unmeasured_calls,
        )


@dataclass(frozen=True, kw_only=True)
class TextResult(Result):
    """How a tool loop ended. `total_tokens` and `cost` include what its tools spent."""

    text: str = ""
    """The last step's text."""
    steps: tuple[StepResult, ...] = field(default=(), repr=False)
    """One for each reply, even a last one that a stop cut short."""
    messages: list[ModelMessage] = field(default_factory=list, repr=False)
    """The whole conversation. Every tool call in it has a result, so it can be continued."""
    usage: TokenUsage = TokenUsage()
