"""What an agent's loop shows its stoppers."""

from __future__ import annotations

from dataclasses import dataclass

from gepa_stoppers import StopperState, ToolCall, ToolResult

SKIPPED = "Error: the run stopped, so this tool was not called."


@dataclass(frozen=True, kw_only=True)
class StepResult(StopperState):
    """The run's state after one reply and its tool calls. Results are in the order of the calls."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_results: tuple[ToolResult, ...] = ()
    truncated: bool = False
    """Whether the output cap, a content filter, a stop or a lost connection cut the reply short."""
