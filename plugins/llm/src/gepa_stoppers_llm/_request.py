"""The arguments of `generate_text` and `stream_text`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gepa_stoppers_calls import StepResult

OnStep = Callable[[StepResult], object]
LONGEST_TOOL_RESULT = 100_000
"""In characters: about 25,000 tokens, so that several fit a common context window."""


@dataclass(frozen=True)
class Request:
    model: object
    prompt: str | None
    messages: Sequence[object] | None
    system: str | None
    tools: Any
    stop_when: object
    on_step_finish: OnStep | None
    observers: object
    max_output_tokens: int | None
    final_answer: bool
    run_dir: str | Path | None
    max_tool_result_length: int | None
