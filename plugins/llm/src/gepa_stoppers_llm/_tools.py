"""Turns functions into tools that a model can call, and runs its calls."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, overload

import anyio
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from gepa_stoppers import (
    AsyncRun,
    ConfigurationError,
    JournalError,
    StopperError,
    ToolCall,
    ToolResult,
)
from gepa_stoppers_calls import SKIPPED

from ._results import CANCELLED
from ._text import as_text

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelResponse, ToolCallPart

    from ._checkpoints import Checkpoints

LONGEST_TOOL_RESULT = 100_000
"""In characters: about 25,000 tokens, so that several fit a common context window."""
# What OpenAI, Anthropic and Google all accept.
_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_CUT_OFF = "Error: the reply reached its length limit in this call, so the tool was not called."


class Tool:
    """A function, and the schema of its arguments. Made by `@tool`."""

    def __init__(self, function: Callable[..., Any], description: str | None = None) -> None:
        if not callable(function):
            raise ConfigurationError(
                f"a tool is a function, not {type(function).__name__}. "
                "Give a description as @tool(description=...)."
            )
        functools.update_wrapper(self, function, updated=())
        self.function = function
        docstring = inspect.getdoc(_unbound(function)) or ""
        self.description = docstring if description is None else description
        try:
            self._arguments = _arguments_model(function)
            self.schema = self._arguments.model_json_schema(schema_generator=_Untitled)
        except (PydanticUserError, NameError) as error:
            raise ConfigurationError(
                f"the tool {_name_of(function)} has an argument that JSON cannot describe: {error}"
            ) from None
        del self.schema["title"]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """On a method, bind `self`, which the model would otherwise be asked for."""
        if instance is None or not inspect.isfunction(self.function):
            return self
        return Tool(self.function.__get__(instance), self.description)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator this took the function's name, by which pickle would look for it.
        name = _name_of(self)
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Tool, (self.function, self.description)

    def parse(self, arguments: str | bytes) -> dict[str, Any]:
        """Keyword arguments from a model's JSON. Raises pydantic's `ValidationError`."""
        values = self._arguments.model_validate_json(arguments)
        fields = self._arguments.model_fields.items()
        return {str(field.alias): getattr(values, key) for key, field in fields}


Tools = Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]]


@overload
def tool(function: Callable[..., Any], /, *, description: str | None = None) -> Tool: ...
@overload
def tool(*, description: str | None = None) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None, /, *, description: str | None = None
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a sync or async function. The description defaults to its docstring."""
    make = functools.partial(Tool, description=description)
    return make if function is None else make(function)


def tools_by_name(tools: Tools | None) -> dict[str, Tool]:
    if isinstance(tools, str) or not isinstance(tools, Iterable | None):
        raise ConfigurationError("tools: give a list of functions, or a mapping from names to them")
    pairs = tools.items() if isinstance(tools, Mapping) else [(_name_of(t), t) for t in tools or ()]
    named: dict[str, Tool] = {}
    for name, function in pairs:
        if name in named:
            raise ConfigurationError(f"tools: two are named {name}. Name them in a mapping.")
        named[name] = function if isinstance(function, Tool) else Tool(function)
        if not (isinstance(name, str) and _TOOL_NAME.fullmatch(name)):
            raise ConfigurationError(
                f"tools: {name!r} is not a name that providers accept. Use a mapping to give it "
                "one of at most 64 letters, digits, underscores and hyphens."
            )
    return named


def _name_of(function: object) -> str:
    return getattr(_unbound(function), "__name__", type(function).__name__)


def _unbound(function: object) -> object:
    return function.func if isinstance(function, functools.partial) else function


def _arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    # What a partial has bound, such as a key or a user's id, is not the model's to see or change.
    bound = function.keywords if isinstance(function, functools.partial) else {}
    for parameter in inspect.signature(function, eval_str=True).parameters.values():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise ConfigurationError(
                f"the tool {_name_of(function)} cannot take {parameter.name} by position only"
            )
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if not variadic and parameter.name not in bound:
            kind = Any if parameter.annotation is parameter.empty else parameter.annotation
            default = ... if parameter.default is parameter.empty else parameter.default
            # Numbered, so that an argument may be called `schema`, `json` or `_private`.
            fields[f"argument{len(fields)}"] = Annotated[kind, Field(alias=parameter.name)], default
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


class _Untitled(GenerateJsonSchema):
    """A title only repeats the argument's name, and is paid for in every call."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class ToolCalls:
    """Runs the tool calls of one reply, so that each has a result whatever happens."""

    def __init__(
        self,
        reply: ModelResponse,
        tools: Mapping[str, Tool],
        step: int,
        checkpoints: Checkpoints | None,
        clip: Callable[[str], str],
    ) -> None:
        self._step = step
        self._clip = clip
        self._checkpoints = checkpoints
        self._parts = reply.tool_calls
        self._tools = tools
        self._texts = [SKIPPED] * len(self._parts)
        self._runnable = len(self._parts)
        self._errors: list[BaseException] = []
        if reply.finish_reason == "length" and self._parts:
            # What is left of its arguments may be valid, and yet not what the model meant.
            self._texts[-1] = _CUT_OFF
            self._runnable -= 1

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(part.tool_call_id, part.tool_name, part.args_as_dict()) for part in self._parts
        )

    @property
    def results(self) -> tuple[ToolResult, ...]:
        return tuple(
            ToolResult(part.tool_call_id, part.tool_name, text)
            for part, text in zip(self._parts, self._texts, strict=True)
        )

    async def perform(self, run: AsyncRun) -> None:
        """Run them all at once. Only a stop, or an error that is about the run, is raised."""
        async with anyio.create_task_group() as group:
            for index in range(self._runnable):
                group.start_soon(self._perform_one, run, index, group.cancel_scope)
        if self._errors:
            raise self._errors[0]

    async def _perform_one(self, run: AsyncRun, index: int, others: anyio.CancelScope) -> None:
        try:
            if not run.poll():
                async with run.work(evaluations=0):
                    await self._call(run, index)
            elif self._checkpoints:
                # The run has stopped, so this can only reuse the result of an earlier attempt.
                await self._call(run, index)
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:  # The task group would wrap it in an ExceptionGroup.
            self._errors.append(error)
            others.cancel()

    async def _call(self, run: AsyncRun, index: int) -> None:
        answer, place = partial(self._answer, run, self._parts[index]), [self._step, index]
        if checkpoints := self._checkpoints:
            is_new = await checkpoints.begin(place)
            answer = partial(checkpoints.result, place, answer if is_new else None)
        self._texts[index] = CANCELLED
        self._texts[index] = await answer()

    async def _answer(self, run: AsyncRun, call: ToolCallPart) -> str:
        tool = self._tools.get(call.tool_name)
        if tool is None:
            known = ", ".join(self._tools) or "none"
            return f"Error: there is no tool named {call.tool_name!r}. The tools are: {known}."
        try:
            try:
                arguments = tool.parse(as_text(call.args or {}))
            except ValidationError as error:
                return f"Error: invalid arguments. {_problems(error)}"
            return self._clip(as_text(await run.call(tool.function, **arguments)))
        except (ConfigurationError, JournalError, StopperError):
            raise
        except Exception as error:
            return self._clip(f"Error: {type(error).__name__}: {error}")


def _problems(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
        for problem in error.errors()
    )
