"""Brings a host's requests to the meter, which bounds, prices and charges them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gepa_stoppers import Supervisor, ToolCall, ToolResult
from gepa_stoppers_meter import Meter, ModelName, OptionNames, Options, Step

Prices = Mapping[str, Any]
Part = tuple[str, object]
"""A role, and a text, a `ToolCall` or a `ToolResult`. Anything else is a file of unknown size."""

_ON_HTTP = re.compile(
    r"(openai|anthropic)\._base_client"
    r"|pydantic_ai\.models\.(openai|anthropic|google|bedrock|groq|mistral|huggingface)"
    r"|langchain_(openai|anthropic|google_genai|aws|groq|mistralai|ollama)"
    r"|ai_query\.providers\.(openai|anthropic|google|bedrock)"
    r"|agents\.(models\.openai_|extensions\.models)"
    r"|google\.adk\.models\.(google|lite|anthropic)_llm"
    r"|dspy\.clients\.engines\.(lm15|litellm)"
)
"""The modules of the models and clients whose requests the meter reads as they are sent."""


class HostMeter(Meter):
    def __init__(self, prices: Prices | None = None, owner: str = "meter") -> None:
        """`owner` is what messages tell the user to give prices to."""
        names = OptionNames(prices=f'{owner}(prices={{"input": ..., "output": ...}})')
        super().__init__(Options(prices=prices), names)
        self._arguments = prices, owner

    def __reduce__(self) -> tuple[Any, ...]:
        """A task may be sent to an executor's worker."""
        return HostMeter, self._arguments

    def step_for(
        self,
        model: object,
        name: ModelName,
        parts: Iterable[Part],
        tools: Iterable[tuple[str, object, object]],
        cap: int | None,
        *,
        closing: bool = False,
    ) -> Step:
        """A tool is a name, a description and a schema. `cap` is the request's own."""
        if _is_on_http(model):
            return self.step(name, closing=closing)
        functions = (
            dict(zip(("name", "description", "parameters"), it, strict=True)) for it in tools
        )
        request = {
            "messages": _messages(parts),
            "tools": [{"type": "function", "function": each} for each in functions],
            "max_tokens": cap,
        }
        return self.step(name, request=request, closing=closing)

    async def call(self, function: Callable[..., Any], *args: object, kind: str) -> Any:
        """Call a sync or async function inside the meter, so that a stop can abandon it."""
        with self:
            async with Supervisor(kind=kind, counts_calls_as=None) as run:
                return await run.call(function, *args)


def name_of(model: object) -> ModelName:
    """From a name such as `openai/NAME`, or from a model object that keeps its name."""
    names = [model, *(getattr(model, key, None) for key in ("model_name", "model", "model_id"))]
    name = next((each for each in names if isinstance(each, str)), type(model).__name__)
    provider, _, rest = name.removeprefix("litellm/").removeprefix("models/").partition("/")
    return ModelName(rest, provider) if rest else ModelName(provider)


def report(step: Step, read: int | None, written: int | None, cached: int | None = 0) -> None:
    """Hosts name the end of a reply in many ways, so one that fills its cap is taken for cut."""
    step.report(read or 0, written or 0, hit_cap=written == step.cap, cache_read_tokens=cached or 0)


def _is_on_http(model: object) -> bool:
    """A model of the user's own is, if it holds a model or a client that is."""
    if isinstance(members := getattr(model, "models", None), list):  # Fallbacks, tried in turn.
        return all(map(_is_on_http, members))
    held = (model, *getattr(model, "__dict__", {}).values())
    return any(_ON_HTTP.match(kind.__module__) for each in held for kind in type(each).__mro__)


def _messages(parts: Iterable[Part]) -> list[dict[str, Any]]:
    """As Chat Completions would have them."""
    messages: list[dict[str, Any]] = []
    for role, part in parts:
        if isinstance(part, ToolCall):
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant"})
            function = {"name": part.name, "arguments": json.dumps(part.arguments, default=str)}
            call = {"id": part.id, "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
        elif isinstance(part, ToolResult):
            answer = {"tool_call_id": part.tool_call_id, "content": part.result}
            messages.append({"role": "tool", **answer})
        elif part:
            content = part if isinstance(part, str) else [{"type": "file"}]
            messages.append({"role": role, "content": content})
    return messages
