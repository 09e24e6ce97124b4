"""Makes each request of the OpenAI Agents SDK to a model a step of the meter.

The SDK runs each hook in a task of its own, so no hook can be around the request.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from agents import FunctionTool, ItemHelpers, Model

from gepa_stoppers import ToolCall, ToolResult
from gepa_stoppers_meter import Step

from ._meter import HostMeter, Part, name_of, report
from ._patch import Patch

_PARAMETERS = ("system_instructions", "input", "model_settings", "tools")


def tool_call(id: str, name: str, arguments: str) -> ToolCall:
    """A model may write anything as the arguments."""
    try:
        parsed = json.loads(arguments or "{}")
    except ValueError:
        parsed = None
    return ToolCall(id, name, parsed if isinstance(parsed, dict) else {"INVALID_JSON": arguments})


async def _get(meter: HostMeter, get: Any, model: Model, /, *args: Any, **kwargs: Any) -> Any:
    async with _sending(meter, get, model, args, kwargs) as (step, sent):
        response = await sent
        _report(step, response.usage)
    return response


async def _stream(
    meter: HostMeter, stream: Any, model: Model, /, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    async with _sending(meter, stream, model, args, kwargs) as (step, events), aclosing(events):
        async for event in events:
            if used := getattr(getattr(event, "response", None), "usage", None):
                _report(step, used)
            yield event


@asynccontextmanager
async def _sending(
    meter: HostMeter, send: Any, model: Model, args: Any, kwargs: Any
) -> AsyncIterator[tuple[Step, Any]]:
    given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    system, items, settings, tools = (given[name] for name in _PARAMETERS)
    functions = (it for it in tools if isinstance(it, FunctionTool))
    tools = ((it.name, it.description, it.params_json_schema) for it in functions)
    step = meter.step_for(model, name_of(model), _parts(system, items), tools, settings.max_tokens)
    with OPENAI_CALLS.using(None):
        async with step:
            capped = replace(settings, max_tokens=step.cap) if step.cap else settings
            if "model_settings" in kwargs:
                yield step, send(*args, **kwargs | {"model_settings": capped})
            else:
                yield step, send(system, items, capped, *args[3:], **kwargs)


def _report(step: Step, used: Any) -> None:
    report(step, used.input_tokens, used.output_tokens, used.input_tokens_details.cached_tokens)


def _parts(system: str | None, given: Any) -> Iterator[Part]:
    yield "system", system
    items: Any = ItemHelpers.input_to_new_input_list(given)
    for item in items:
        if item.get("type") == "function_call":
            yield "assistant", tool_call(item["call_id"], item["name"], item["arguments"])
        elif item.get("type") == "function_call_output":
            yield "tool", ToolResult(item["call_id"], "", str(item["output"]))
        elif isinstance(content := item.get("content") or str(item), str):
            yield item.get("role", "assistant"), content
        else:
            yield from ((item.get("role", "assistant"), it.get("text", it)) for it in content)


OPENAI_CALLS = Patch(Model, get_response=_get, stream_response=_stream)
