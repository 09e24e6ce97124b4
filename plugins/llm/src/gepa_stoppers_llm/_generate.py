"""The ways into the tool loop."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gepa_stoppers import Count, validated

from ._results import OnStep, TextResult
from ._stream import TextQueue, TextStream
from ._tools import LONGEST_TOOL_RESULT

if TYPE_CHECKING:
    from ._loop import ToolLoop


@validated
async def generate_text(
    model: object,
    prompt: str | None = None,
    *,
    messages: Sequence[object] | None = None,
    system: str | None = None,
    tools: object = None,
    stop_when: object = None,
    on_step_finish: OnStep | None = None,
    observers: object = None,
    max_output_tokens: Count | None = None,
    final_answer: bool = False,
    run_dir: str | Path | None = None,
    max_tool_result_length: Count | None = LONGEST_TOOL_RESULT,
) -> TextResult:
    """Call the model, and the tools that it asks for, until it answers or `stop_when` fires.

    `stop_when` is any policy, by default 20 steps. `prompt` follows `messages` if both are given.
    With `final_answer`, a loop that was stopped makes one last call without tools. With a
    `run_dir`, running again carries on, and makes no finished model call or tool call twice.
    """
    return await _tool_loop(locals()).run()


@validated
def stream_text(
    model: object,
    prompt: str | None = None,
    *,
    messages: Sequence[object] | None = None,
    system: str | None = None,
    tools: object = None,
    stop_when: object = None,
    on_step_finish: OnStep | None = None,
    observers: object = None,
    max_output_tokens: Count | None = None,
    final_answer: bool = False,
    run_dir: str | Path | None = None,
    max_tool_result_length: Count | None = LONGEST_TOOL_RESULT,
) -> TextStream:
    """`generate_text`, with the text given as it arrives. Nothing is sent until it is read."""
    arguments, queue = dict(locals()), TextQueue()
    return TextStream(_tool_loop(arguments, queue).run, queue)


def _tool_loop(arguments: dict[str, Any], queue: TextQueue | None = None) -> ToolLoop:
    from ._loop import Request, ToolLoop  # This imports pydantic-ai.

    return ToolLoop(Request(**arguments), queue)
