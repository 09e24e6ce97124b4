"""Finds the functions that a run calls as it goes: observers' methods and plugins' hooks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import ConfigurationError
from .options import accepts, signature
from .registry import Registry
from .tree import NamedStopper

_ARGUMENTS = {
    "on_run_start": ("run",),
    "on_iteration": ("record", "candidate_id", "state", "run"),
    "on_run_end": ("result", "run"),
    "before_call": ("request",),
    "on_call": ("call", "run"),
    "model_price": ("provider", "model"),
}
CALL_EVENTS = ("before_call", "on_call", "model_price")


class Hook(NamedTuple):
    """A function, and the names of the arguments that it takes, in its own order."""

    owner: int | str
    """Tells one observer's or plugin's hooks from another's."""
    event: str
    function: Callable[..., object]
    positional: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    stopper: NamedStopper | None = None
    """The one whose method it is, if any."""

    def bound(self, **offered: object) -> Callable[[], Any]:
        args = [offered[name] for name in self.positional]
        return partial(self.function, *args, **{name: offered[name] for name in self.keywords})

    def call(self, **offered: object) -> Any:
        return self.bound(**offered)()


def build_observers(
    observers: object, *, plugins: Iterable[object] = (), base_dir: str | os.PathLike[str] = ""
) -> list[object]:
    """Validate observers, and make fresh objects for their names, as `build_policy` does."""
    return list(observers_of(observers, Registry(plugins), "observe", Path(base_dir)))


def observers_hooks(observers: object, registry: Registry) -> list[Hook]:
    found = observers_of(observers, registry, "observe", Path())
    return [hook for observer in found for hook in _hooks_of(observer, "observe")]


def plugins_hooks(registry: Registry, *, always_on: bool) -> list[Hook]:
    """Those of the installed plugins, or else those of the plugins that the run was given."""
    return [
        _hook(name, event, function, name)
        for event in _ARGUMENTS
        for name, function in registry.implementations(event, outermost=True)
        if registry.is_always_on(name) == always_on
    ]


def stoppers_hooks(leaves: Iterable[NamedStopper]) -> list[Hook]:
    return [
        _hook(id(leaf), event, getattr(leaf.stopper, event), leaf.name)._replace(stopper=leaf)
        for leaf in leaves
        for event in CALL_EVENTS
        if hasattr(type(leaf.stopper), event)
    ]


def observers_of(spec: object, registry: Registry, place: str, base_dir: Path) -> Iterator[object]:
    for index, item in enumerate(spec if isinstance(spec, list | tuple) else [spec]):
        named = {item: True} if isinstance(item, str) else item
        if isinstance(named, Mapping):
            for name, options in named.items():
                if options is not False:
                    where = f"{place}.{name}"
                    observer = registry.create("observer", str(name), options, where, base_dir)
                    _hooks_of(observer, where)
                    yield observer
        elif item is not None:
            _hooks_of(item, f"{place}[{index}]")
            yield item


def _hooks_of(observer: object, place: str) -> list[Hook]:
    if isinstance(observer, type):
        raise ConfigurationError(f"{place}: {observer.__name__} is a class. Give an instance.")
    # A callable is judged by its type, so that a mock does not seem to have every method.
    owner = type(observer) if callable(observer) else observer
    if events := [event for event in _ARGUMENTS if hasattr(owner, event)]:
        return [_hook(id(observer), event, getattr(observer, event), place) for event in events]
    if callable(observer) and accepts(observer, 2):
        return [Hook(id(observer), "on_iteration", observer, positional=("record", "candidate_id"))]
    raise ConfigurationError(
        f"{place}: an observer is a (record, candidate_id) callable, "
        f"or has at least one of {', '.join(_ARGUMENTS)}"
    )


def _hook(owner: int | str, event: str, function: Any, place: str) -> Hook:
    offered = _ARGUMENTS[event]
    if not callable(function):
        raise ConfigurationError(f"{place}: {event} is not callable")
    positional: list[str] = []
    keywords: list[str] = []
    for name, parameter in signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            keywords = [each for each in offered if each not in positional]
        elif name in offered:
            (positional if parameter.kind is parameter.POSITIONAL_ONLY else keywords).append(name)
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL:
            raise ConfigurationError(f"{place}: {event} offers {', '.join(offered)}, not {name!r}")
    return Hook(owner, event, function, tuple(positional), tuple(keywords))
