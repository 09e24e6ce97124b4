"""An agent tool loop and LLM prompt evolution, with budgets that hold."""

from pydantic import Field

from gepa_stoppers import ToolCall, ToolResult
from gepa_stoppers_calls import (
    StepResult,
    has_tool_call,
    repeated_tool_call,
    step_count_is,
    stuck,
    tool_errors,
)

from ._agent import Agent
from ._errors import ModelError
from ._generate import generate_text, stream_text
from ._models import Model, anthropic, google, openai
from ._proposer import Proposer
from ._results import StopCondition, TextResult, TokenUsage
from ._scoring.critic import Critic
from ._scoring.selection import named_scorer
from ._stream import TextStream
from ._tools import Tool, tool

__all__ = [
    "Agent",
    "Critic",
    "Field",
    "Model",
    "ModelError",
    "Proposer",
    "StepResult",
    "StopCondition",
    "TextResult",
    "TextStream",
    "TokenUsage",
    "Tool",
    "ToolCall",
    "ToolResult",
    "anthropic",
    "generate_text",
    "google",
    "has_tool_call",
    "named_scorer",
    "openai",
    "repeated_tool_call",
    "step_count_is",
    "stream_text",
    "stuck",
    "tool",
    "tool_errors",
]
