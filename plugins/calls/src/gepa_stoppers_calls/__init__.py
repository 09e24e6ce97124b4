"""Stoppers that read an agent's calls and tool calls."""

from gepa_stoppers import StepResult

from ._calls import allowed_models, call_errors
from ._tools import SKIPPED, has_tool_call, repeated_tool_call, step_count_is, stuck, tool_errors

__all__ = [
    "SKIPPED",
    "StepResult",
    "allowed_models",
    "call_errors",
    "has_tool_call",
    "repeated_tool_call",
    "step_count_is",
    "stuck",
    "tool_errors",
]
