"""Puts a conversation's tool calls and results into one form, whatever its wire format."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from gepa_stoppers import ToolCall, ToolResult, ToolStep

Event = ToolCall | ToolResult | Literal["reply", "user"]
"""The words mark the start of a model's reply, and something that the user said."""

_REPORTS_A_FAILURE = re.compile(
    r'\A\s*(\{\s*"error"\s*:\s*["{]|An error occurred|Traceback \(most recent)'
    r"|^(Process exited with code|Exit [cC]ode:?) -?[1-9]",
    re.MULTILINE,
)
"""Some formats have no field for that, so these are the words of the agents that use them."""
_HEADING = 200


def paired(events: Iterable[Event]) -> Iterator[ToolStep]:
    calls: list[ToolCall] = []
    results: list[ToolResult] = []
    after: list[str] = []

    def step() -> ToolStep:
        ordered = []
        for call in calls:
            if result := next((each for each in results if each.tool_call_id == call.id), None):
                results.remove(result)
                ordered.append(ToolResult(call.id, call.name, result.result))
        if "reply" in after and "user" in after[after.index("reply") :]:
            return ToolStep(tuple(calls), tuple(ordered), "answer")
        return ToolStep(tuple(calls), tuple(ordered), "user" if "user" in after else None)

    for event in events:
        if isinstance(event, str):
            after.append(event)
        elif isinstance(event, ToolResult):
            results.append(event)
        else:
            if calls and (results or after):
                yield step()
                calls.clear()
            results.clear()
            after.clear()
            calls.append(event)
    if calls:
        yield step()


def speaker(role: object) -> Iterator[Event]:
    """The event, if any, for a message of this role that is not a tool's result."""
    if role in ("assistant", "model"):
        yield "reply"
    elif role == "user":
        yield "user"


def tool_call(id: object, name: object, arguments: object) -> ToolCall:
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(arguments or "{}")
    as_table = arguments if isinstance(arguments, dict) else {"input": arguments}
    return ToolCall(str(id), str(name), {} if arguments is None else as_table)


def tool_result(id: object, content: object, *, failed: object = False) -> ToolResult:
    parts = content if isinstance(content, list) else [content]
    texts = (
        part.get("text", part.get("json", part)) if isinstance(part, dict) else part
        for part in parts
    )
    text = "\n".join(each if isinstance(each, str) else json.dumps(each) for each in texts)
    failed = failed or _REPORTS_A_FAILURE.search(text[:_HEADING])
    is_unmarked = failed and not text.startswith("Error:")
    return ToolResult(str(id), "", f"Error: {text}" if is_unmarked else text)
