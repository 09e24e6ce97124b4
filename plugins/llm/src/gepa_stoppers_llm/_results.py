"""What a tool loop gives its caller."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gepa_stoppers import CallRecord, Result
from gepa_stoppers_calls import StepResult

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelMessage

CANCELLED = "Error: the run stopped during this call, which may have had part of its effect."


OnStep = Callable[[StepResult], object]
StopCondition = Callable[[StepResult], bool | Awaitable[bool]]


@dataclass(frozen=True)
class TokenUsage:
    """The tokens of a loop's own model calls."""

    input_tokens: int = 0
    """Cached tokens included."""
    output_tokens: int = 0
    """Reasoning included."""
    unmeasured_calls: int = 0
    """Calls whose usage never arrived. They are counted above as an estimate."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @classmethod
    def of(cls, call: CallRecord) -> TokenUsage:
        return cls(call.input_tokens, call.output_tokens, int(call.estimated))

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
