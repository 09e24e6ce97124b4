"""Makes each request of DSPy to a model a step of the meter.

DSPy's callbacks cannot refuse a call, and do not know whether its cache will answer. An attempt
comes after the cache, and there is one for each retry.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dspy.clients import execution  # type: ignore[import-untyped]

from gepa_stoppers import ToolCall, ToolResult
from gepa_stoppers_meter import Step

from .._meter import HostMeter, Part, Patch, name_of, report


def _send(
    meter: HostMeter, send: Any, _: None, lm: Any, call: Any, engine: Any, *rest: Any
) -> None:
    with DSPY_CALLS.using(None), _step(meter, call.request, engine) as step:
        send(lm, _capped(call, step), engine, *rest)
        _report(step, rest[-1])


async def _asend(
    meter: HostMeter, send: Any, _: None, lm: Any, call: Any, engine: Any, *rest: Any
) -> None:
    with DSPY_CALLS.using(None):
        async with _step(meter, call.request, engine) as step:
            await send(lm, _capped(call, step), engine, *rest)
            _report(step, rest[-1])


def _step(meter: HostMeter, request: Any, engine: object) -> Step:
    tools = (
        (it.name, it.description, it.parameters) for it in request.tools if it.type == "function"
    )
    cap = request.config.max_tokens
    return meter.step_for(engine, name_of(request), _parts(request), tools, cap)


def _capped(call: Any, step: Step) -> Any:
    config = replace(call.request.config, max_tokens=step.cap) if step.cap else None
    return replace(call, request=replace(call.request, config=config)) if config else call


def _report(step: Step, results: list[Any]) -> None:
    used = results[-1].responses[0].usage
    report(step, used.input_tokens, used.output_tokens, used.cache_read_tokens)


def _parts(request: Any) -> Iterator[Part]:
    yield "system", str(request.system or "")
    for message in request.messages:
        for part in message.parts:
            if part.type == "tool_call":
                yield message.role, ToolCall(part.id, part.name, part.input)
            elif part.type == "tool_result":
                text = "".join(getattr(each, "text", "") for each in part.content)
                yield message.role, ToolResult(part.id, "", text)
            else:
                yield message.role, getattr(part, "text", part)


DSPY_CALLS = Patch(execution, _attempt=_send, _aattempt=_asend)
