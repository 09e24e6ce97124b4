"""Turns a function into something that a model can call."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.json_schema import GenerateJsonSchema

from gepa_stoppers import ConfigurationError

# What OpenAI, Anthropic and Google all accept.
_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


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
