"""An organisation's limits and observers, which join every outermost run."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import ConfigurationError, describe
from .._protocol import Need, StopperState
from .builder import Node, PolicyBuilder
from .files import build_settings, read_document, table_names
from .observers import observers_of
from .options import signature, suggest
from .registry import Registry
from .tree import HOUSE_PREFIX, NamedStopper, Policy
from .variables import home_expanded

VARIABLE = "GEPA_STOPPERS_HOUSE"
_KEYS = ("stop", "observe", "strict")


@dataclass(frozen=True)
class House:
    policy: Policy
    observers: tuple[object, ...] = ()
    strict: bool = False
    """Whether a limit that a loop cannot feed is an error, and not a warning."""


def house_limits(kind: str, *, plugins: Iterable[object] = ()) -> Policy:
    """The house limits that an outermost run of this kind, such as `"evolution"`, would get."""
    return load_house(kind, Registry(plugins), outermost=True).policy


def load_house(kind: str, registry: Registry, *, outermost: bool) -> House:
    path = os.environ.get(VARIABLE) if outermost else None
    house = _from_file(Path(path), registry) if path else House(Policy("any", ()))
    limits = list(house.policy.children)
    for plugin, hook in registry.implementations("house_policy", outermost=outermost):
        try:
            limits += PolicyBuilder(registry).build(call_hook(hook, kind=kind)).children
        except Exception as error:
            cause = error if isinstance(error, ConfigurationError) else describe(error)
            raise ConfigurationError(f"house_policy of the plugin {plugin!r}: {cause}") from error
    renamed: dict[NamedStopper, NamedStopper] = {}
    policy = Policy("any", tuple(_prefixed(n, renamed) for n in limits), house.policy.settings)
    return House(policy, house.observers, house.strict)


def should_stop_hooks(registry: Registry, *, outermost: bool) -> Iterator[NamedStopper]:
    for plugin, hook in registry.implementations("should_stop", outermost=outermost):

        def ask(state: StopperState, hook: Any = hook) -> object:
            return call_hook(hook, state=state)

        yield NamedStopper(plugin, ask)


def without_unsupplied(node: Node, supplies: Collection[Need]) -> Node | None:
    """What is left of a policy once the parts that could never fire are taken out."""
    if isinstance(node, NamedStopper):
        return node if node.needs <= set(supplies) else None
    kept = [each for child in node.children if (each := without_unsupplied(child, supplies))]
    needed = len(node.children) if node.mode == "all" else 1
    return Policy(node.mode, tuple(kept)) if len(kept) >= needed else None


def call_hook(hook: Callable[..., object], **offered: object) -> object:
    wanted = signature(hook).parameters
    return hook(**{name: value for name, value in offered.items() if name in wanted})


def _from_file(path: Path, registry: Registry) -> House:
    expanded = home_expanded(path, VARIABLE)
    try:
        document = read_document(expanded)
    except ConfigurationError as error:
        raise ConfigurationError(f"{VARIABLE}: {error}") from None
    try:
        return _from_document(document, registry, expanded.absolute().parent)
    except ConfigurationError as error:
        raise ConfigurationError(f"{VARIABLE}: {path}: {error}") from error.__cause__


def _from_document(document: object, registry: Registry, folder: Path) -> House:
    settings = document if isinstance(document, dict) else {}
    known = (*_KEYS, *table_names())
    for key in settings.keys() - known:
        raise ConfigurationError(f"unknown key {key!r}. {suggest(key, known)}")
    if not settings.keys() - {"strict"}:
        raise ConfigurationError(
            "a house file needs [stop], [observe] or a plugin's table of settings"
        )
    if not isinstance(strict := settings.get("strict", False), bool):
        raise ConfigurationError("strict should be true or false")
    limits = PolicyBuilder(registry, folder).build(settings.get("stop"))
    return House(
        Policy("any", limits.children, build_settings(settings)),
        tuple(observers_of(settings.get("observe"), registry, "observe", folder)),
        strict,
    )


def _prefixed(node: Node, renamed: dict[NamedStopper, NamedStopper]) -> Node:
    if isinstance(node, Policy):
        return Policy(node.mode, tuple(_prefixed(child, renamed) for child in node.children))
    return renamed.setdefault(node, NamedStopper(HOUSE_PREFIX + node.name, node.stopper))
