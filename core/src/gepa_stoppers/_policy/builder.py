"""Turns what a user wrote for a policy into a tree of fresh stoppers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from .._errors import ConfigurationError
from .._protocol import CompositeStopper
from .options import accepts
from .registry import Registry
from .tree import NamedStopper, Policy, offers

MAX_DEPTH = 32
MAX_ENTRIES = 1000

Node = Policy | NamedStopper


class FilePolicy(dict[str, Any]):
    """A policy that remembers the folder which its paths are relative to."""

    base_dir: Path
    settings: Mapping[str, object]


def build_policy(
    policy: object, *, plugins: Iterable[object] = (), base_dir: str | os.PathLike[str] = ""
) -> Policy:
    """Validate a policy, and make fresh objects for its names. Nothing is set up or asked.

    Options that are paths are taken relative to `base_dir`.
    """
    return PolicyBuilder(Registry(plugins), Path(base_dir)).build(policy)


class PolicyBuilder:
    def __init__(self, registry: Registry, base_dir: Path = Path()) -> None:
        self._registry = registry
        self._base_dir = base_dir
        self._leaves: dict[int, NamedStopper] = {}
        self._entries = 0
        self._settings: dict[str, object] = {}

    def build(self, policy: object) -> Policy:
        if isinstance(policy, Policy) and policy.mode == "any":  # Built again, it is no deeper.
            self._settings |= policy.settings
            policy = policy.children
        nodes = () if policy is None else tuple(self._nodes(policy, "stop", 0, "any"))
        root = nodes[0] if len(nodes) == 1 and isinstance(nodes[0], Policy) else None
        return Policy(
            "any", root.children if root and root.mode == "any" else nodes, self._settings
        )

    def _nodes(
        self, spec: object, place: str, depth: int, mode: Literal["any", "all"]
    ) -> Iterator[Node]:
        """The children that `spec` gives to a group of `mode`."""
        if isinstance(spec, Mapping):
            outer_dir = self._base_dir
            if isinstance(spec, FilePolicy):
                self._base_dir = spec.base_dir
                self._settings |= spec.settings
            for name, options in spec.items():
                yield from self._entry(name, options, f"{place}.{name}", depth, mode)
            self._base_dir = outer_dir
        elif isinstance(spec, list | tuple):
            for index, item in enumerate(spec):
                yield from self._item(item, f"{place}[{index}]", depth, mode)
        else:
            yield from self._item(spec, place, depth, mode)

    def _item(
        self, item: object, place: str, depth: int, mode: Literal["any", "all"]
    ) -> Iterator[Node]:
        if not isinstance(item, NamedStopper):  # That was counted when it was first built.
            self._count(place, depth)
        if isinstance(item, str):
            yield from self._entry(item, True, place, depth, mode)
        elif isinstance(item, Mapping) and mode == "all" and len(item) != 1:
            raise ConfigurationError(
                f"{place}: an item under all holds one stopper, not {len(item)}. "
                "Give each its own item, or put them under any."
            )
        elif isinstance(item, Mapping):
            yield from self._nodes(item, place, depth, mode)
        elif isinstance(item, list | tuple):
            yield self._group("any", item, place, depth)
        else:
            yield self._object(item, None, place, depth)

    def _entry(
        self, name: object, options: object, place: str, depth: int, mode: Literal["any", "all"]
    ) -> Iterator[Node]:
        self._count(place, depth)
        if options is False and mode == "all":
            raise ConfigurationError(f"{place}: false under all would loosen it. Remove the entry.")
        if options is False:
            return
        if name == "any" or name == "all":
            yield self._group("any" if name == "any" else "all", options, place, depth)
        else:
            stopper = self._registry.create("stopper", str(name), options, place, self._base_dir)
            yield self._object(stopper, str(name), place, depth)

    def _group(self, mode: Literal["any", "all"], spec: object, place: str, depth: int) -> Policy:
        group = Policy(mode, tuple(self._nodes(spec, place, depth + 1, mode)))
        if not group.children:
            raise ConfigurationError(f"{place}: a group needs at least one stopper")
        for leaf in group.leaves if mode == "all" else ():
            if offers(leaf, "claim"):
                raise ConfigurationError(
                    f"{place}: {leaf.name} holds a shared budget, which cannot stand under all"
                )
        return group

    def _object(self, stopper: object, name: str | None, place: str, depth: int) -> Node:
        if isinstance(stopper, Policy):
            self._settings |= stopper.settings
            if not stopper.children and depth == 0:
                return stopper
            return self._group(stopper.mode, stopper.children, place, depth)
        if (
            isinstance(stopper, CompositeStopper)
            and type(stopper).__call__ is CompositeStopper.__call__
        ):
            return self._group(stopper.mode, stopper.stoppers, place, depth)
        if isinstance(stopper, NamedStopper):
            name, stopper = stopper.name, stopper.stopper
        if id(stopper) not in self._leaves:
            _check_callable(stopper, place)
            name = name or getattr(stopper, "__name__", type(stopper).__name__)
            self._leaves[id(stopper)] = NamedStopper(str(name), stopper)
        return self._leaves[id(stopper)]

    def _count(self, place: str, depth: int) -> None:
        self._entries += 1
        if depth > MAX_DEPTH:
            raise ConfigurationError(f"{place}: a policy may be {MAX_DEPTH} groups deep at most")
        if self._entries > MAX_ENTRIES:
            raise ConfigurationError(f"stop: a policy may have {MAX_ENTRIES:,} entries at most")


def _check_callable(stopper: object, place: str) -> None:
    if isinstance(stopper, type):
        raise ConfigurationError(f"{place}: {stopper.__name__} is a class. Give an instance.")
    if not callable(stopper):
        raise ConfigurationError(
            f"{place}: expected a stopper, a name, a list or a mapping, "
            f"not {type(stopper).__name__}"
        )
    if not accepts(stopper, 1):
        raise ConfigurationError(f"{place}: a stopper takes one argument, the state")
