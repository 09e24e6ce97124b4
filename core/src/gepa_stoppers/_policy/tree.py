"""A policy as a tree, and how its leaves' answers combine."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from .._errors import ConfigurationError
from .._protocol import SPEND, Need, Remaining, StopperState
from .leaf import NamedStopper


@dataclass(frozen=True)
class Policy:
    """Stoppers that end a run when `any` or `all` of them fire."""

    mode: Literal["any", "all"]
    children: tuple[Policy | NamedStopper, ...]
    settings: Mapping[str, object] = field(default_factory=dict, compare=False, repr=False)
    """Of a whole policy: the plugins' tables in the file that it came from."""

    @cached_property
    def leaves(self) -> tuple[NamedStopper, ...]:
        """Each stopper once, however often it stands in the tree."""
        nested = (each.leaves if isinstance(each, Policy) else (each,) for each in self.children)
        return tuple(dict.fromkeys(leaf for leaves in nested for leaf in leaves))

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset(need for leaf in self.leaves for need in leaf.needs)

    def require(self, supplies: Collection[Need], loop: str) -> None:
        """Refuse a policy that reads something which `loop` does not supply."""
        for leaf in self.leaves:
            if missing := leaf.needs.difference(supplies):
                raise ConfigurationError(
                    f"{leaf.name} needs {' and '.join(sorted(missing))}, which {loop} "
                    "does not supply, so it could never fire"
                )


class Verdict(NamedTuple):
    """A policy's decision to stop."""

    leaves: tuple[NamedStopper, ...]
    grace: float
    interrupts: bool

    @property
    def limits_spend(self) -> bool:
        return any(leaf.needs & SPEND for leaf in self.leaves)


def verdict(node: Policy | NamedStopper, fired: Container[NamedStopper]) -> Verdict | None:
    if isinstance(node, NamedStopper):
        return Verdict((node,), node.grace, node.interrupts) if node in fired else None
    parts = [part for child in node.children if (part := verdict(child, fired))]
    if not parts or (node.mode == "all" and len(parts) < len(node.children)):
        return None
    leaves = tuple(dict.fromkeys(leaf for part in parts for leaf in part.leaves))
    graces, interrupts = [part.grace for part in parts], [part.interrupts for part in parts]
    # A run is finished, not interrupted, if it would have stopped without the interruption.
    if node.mode == "any":
        return Verdict(leaves, min(graces), all(interrupts))
    return Verdict(leaves, max(graces), any(interrupts))


def remaining(
    node: Policy | NamedStopper, state: StopperState, fired: Container[NamedStopper]
) -> Remaining:
    """Under `all`, a run goes on until the last of the children that have yet to fire does."""
    if isinstance(node, NamedStopper):
        return node.remaining(state)
    if node.mode == "any":
        return combine(min, [remaining(child, state, fired) for child in node.children])
    unfired = [child for child in node.children if not verdict(child, fired)]
    amounts = [remaining(child, state, fired) for child in unfired or node.children]
    return combine(max if unfired else min, amounts)


def combine(pick: Callable[[list[float]], float], amounts: list[Remaining]) -> Remaining:
    names = vars(Remaining()) if amounts else ()
    return Remaining(**{name: pick([getattr(each, name) for each in amounts]) for name in names})


def only_with(node: Policy | NamedStopper, leaf: NamedStopper) -> str:
    """What else has to fire before `leaf` ends the run, in words. Empty if nothing does."""
    fewest = min(_companions(node, leaf), key=len)
    return " and ".join(map(_in_words, fewest))


def _companions(
    node: Policy | NamedStopper, leaf: NamedStopper
) -> Iterator[list[Policy | NamedStopper]]:
    """For each place that `leaf` has in the tree, its siblings in the `all` groups above it."""
    if node is leaf:
        yield []
    elif isinstance(node, Policy):
        for child in node.children:
            siblings = [each for each in node.children if each is not child and node.mode == "all"]
            yield from (inner + siblings for inner in _companions(child, leaf))


def _in_words(node: Policy | NamedStopper) -> str:
    if isinstance(node, NamedStopper):
        return node.name
    return f"({(' and ' if node.mode == 'all' else ' or ').join(map(_in_words, node.children))})"
