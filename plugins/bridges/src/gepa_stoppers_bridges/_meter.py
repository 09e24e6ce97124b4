"""Brings a host's requests to the meter, which bounds, prices and charges them."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import wrapt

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
_lock = threading.Lock()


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


class Patch:
    """For a host that has no hook where one is needed, as around its requests to a model.

    It wraps functions of a module, or methods of each subclass of a class.
    A wrapper is given the value of `using`, the original, its instance and its arguments. Outside
    `using`, the original is called as it was.
    """

    def __init__(self, owner: object, **wrappers: Callable[..., Any]) -> None:
        self._owner, self._wrappers = owner, wrappers
        self._value: ContextVar[object] = ContextVar("gepa_stoppers.host", default=None)

    @contextmanager
    def using(self, value: object) -> Iterator[None]:
        """A wrapper gives None, so that a model which calls another model is one request."""
        if value is not None:
            self._apply(self._owner)
        before = self._value.get()
        self._value.set(value)
        try:
            yield
        finally:
            self._value.set(before)  # Not `reset`: a stream may be closed in another context.

    def _apply(self, owner: object) -> None:
        with _lock:
            for name in self._wrappers.keys() & vars(owner).keys():
                if getattr(vars(owner)[name], "_self_patch", None) is not self:
                    self._wrap(owner, name)
        subclasses: list[type] = owner.__subclasses__() if isinstance(owner, type) else []
        for subclass in subclasses:
            self._apply(subclass)

    def _wrap(self, owner: object, name: str) -> None:
        def call(original: Any, instance: object, args: Any, kwargs: Any) -> Any:
            if (value := self._value.get()) is None:
                return original(*args, **kwargs)
            return self._wrappers[name](value, original, instance, *args, **kwargs)

        wrapper: Any = wrapt.wrap_function_wrapper(owner, name, call)
        wrapper._self_patch = self
