"""Stoppers that read an agent's calls and tool calls."""

from ._steps import SKIPPED, StepResult
from ._stoppers import has_tool_call, repeated_tool_call, step_count_is, stuck, tool_errors

__all__ = [
    "SKIPPED",
    "StepResult",
    "has_tool_call",
    "repeated_tool_call",
    "step_count_is",
    "stuck",
    "tool_errors",
]
