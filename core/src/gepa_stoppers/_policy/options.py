"""Checks options against the signature of the class or function that takes them.

pydantic is slow to import, so that waits until there is an option to check.
"""

from __future__ import annotations

import difflib
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, TypeVar, cast

from .._errors import ConfigurationError

if TYPE_CHECKING:
    from pydantic import ValidationError

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    """One argument of a stopper or an observer."""

    name: str
    aliases: tuple[str, ...]
    type: str
    required: bool
    default: Any
    description: str


class Signature:
    """The options of one class or function."""

    def __init__(self, factory: Callable[..., object]) -> None:
        from pydantic import ConfigDict, create_model

        parameters = inspect.signature(factory, eval_str=True).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        # Fields are numbered so that no option's name can clash with a member of pydantic's.
        fields = {f"option{index}": _field(parameter) for index, parameter in enumerate(named)}
        config = ConfigDict(arbitrary_types_allowed=True)
        self._model = create_model("Options", __config__=config, **fields)
        self.options = tuple(map(_option, named))
        self._keys = {option.name: key for option, key in zip(self.options, fields, strict=True)}
        self._names = {
            spelling: option.name
            for option in self.options
            for spelling in (option.name, *option.aliases)
        }
        self._takes_any_name = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def check(self, place: str, args: Sequence[Any], kwargs: Mapping[Any, Any]) -> dict[str, Any]:
        """The arguments by their own names, validated and converted."""
        from pydantic import ValidationError

        given = self._by_name(place, args, kwargs)
        known = {name: value for name, value in given.items() if name in self._keys}
        try:
            model = self._model.model_validate(known)
        except ValidationError as error:
            raise configuration_error(place, error) from None
        for name, value in known.items():
            given[name] = getattr(model, self._keys[name])
            if isinstance(value, bool) and type(given[name]) in (int, float):
                raise ConfigurationError(f"{place}: {name}: should be a number (got {value})")
        return given

    def schema(self) -> dict[str, Any]:
        from .schemas import schema_of

        schema = schema_of(self._model)
        properties = schema["properties"]
        properties |= {alias: properties[name] for alias, name in self._names.items()}
        spellings = [(each.name, *each.aliases) for each in self.options if each.required]
        required = [{"anyOf": [{"required": [name]} for name in names]} for names in spellings]
        schema.pop("required", None)
        schema["additionalProperties"] = self._takes_any_name
        return schema | ({"allOf": required} if required else {})

    def _by_name(
        self, place: str, args: Sequence[Any], kwargs: Mapping[Any, Any]
    ) -> dict[str, Any]:
        if len(args) > len(self.options):
            raise ConfigurationError(f"{place}: takes {len(self.options)} options, not {len(args)}")
        given = dict(zip(self._keys, args, strict=False))
        for spelling, value in kwargs.items():
            if spelling not in self._names and not self._takes_any_name:
                hint = suggest(spelling, self._names)
                raise ConfigurationError(f"{place}: unknown option {spelling!r}. {hint}")
            name = self._names.get(spelling, spelling)
            if name in given:
                raise ConfigurationError(f"{place}: {name} is given twice")
            given[name] = value
        return given


signature_of = functools.lru_cache(maxsize=256)(Signature)


def validated(function: Callable[P, T]) -> Callable[P, T]:
    """Check and convert the arguments of an `__init__` or a factory, as a policy would."""
    is_method = function.__name__ == "__init__"
    # Bound to a stand-in, the method's signature has no `self`.
    described = function.__get__(object()) if is_method else function

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        own, rest = (args[:1], args[1:]) if is_method else ((), args)
        place = type(own[0]).__name__ if is_method else function.__name__
        return function(*own, **signature_of(described).check(place, rest, kwargs))

    @functools.wraps(function)
    async def checked_async(*args: Any, **kwargs: Any) -> Any:
        return await checked(*args, **kwargs)

    return cast(Callable[P, T], checked_async if inspect.iscoroutinefunction(function) else checked)


def configuration_error(place: str, error: ValidationError) -> ConfigurationError:
    problems = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["type"] == "missing":
            message = "is required"
        elif isinstance(problem["input"], int | float | None):
            message += f" (got {problem['input']})"
        elif isinstance(problem["input"], str):
            message += " (got text)"  # Never the text itself: it may hold a password.
        problems.append(f"{'.'.join(map(str, problem['loc']))}: {message}")
    return ConfigurationError(f"{place}: {'; '.join(problems)}")


def suggest(wrong: object, known: Iterable[str]) -> str:
    names = sorted(known)
    if close := difflib.get_close_matches(str(wrong).lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Available: {', '.join(names) or 'none'}."


def _annotation(parameter: inspect.Parameter) -> Any:
    return Any if parameter.annotation is parameter.empty else parameter.annotation


def _field(parameter: inspect.Parameter) -> Any:
    from pydantic import Field

    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[_annotation(parameter), Field(validation_alias=parameter.name)], default


def _option(parameter: inspect.Parameter) -> Option:
    from pydantic.fields import FieldInfo

    declared = FieldInfo.from_annotation(_annotation(parameter))
    required = parameter.default is parameter.empty
    return Option(
        name=parameter.name,
        aliases=(declared.alias,) if declared.alias else (),
        type=re.sub(r"[\w.]+\.", "", inspect.formatannotation(declared.annotation)),
        required=required,
        default=None if required else parameter.default,
        description=declared.description or "",
    )


def signature(function: Any) -> inspect.Signature:
    """Without evaluating annotations, which may name a type that only a type checker imports."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def accepts(function: Any, count: int) -> bool:
    """Whether `function` can be called with that many positional arguments."""
    try:
        signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in callables have no signature.
        pass
    return True
