"""A policy as a tree of stoppers: how each leaf is called, and how their answers combine."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from .._errors import ConfigurationError, StopperError, describe
from .._protocol import SPEND, Need, Remaining, StopperState
from .._shared_budget import SharedBudget

HOUSE_PREFIX = "house:"


class NamedStopper:
    """A leaf of a policy: a stopper, its name, and its optional members or their defaults."""

    def __init__(self, name: str, stopper: Any) -> None:
        self.name = name
        self.stopper = stopper
        self.speaker = stopper
        """What explains it: the stopper, or else its copy for the conversation last heard of."""
        self.live = bool(getattr(stopper, "live", False))
        self.needs_polling = _needs_polling(stopper)
        self.reentrant = bool(getattr(stopper, "reentrant", False))
        self._read_needs()
        if not (isinstance(self.grace, int | float) and self.grace >= 0):
            raise ConfigurationError(f"{name}: grace should be a number of seconds, 0 or more")

    def _read_needs(self) -> None:
        needs = getattr(self.stopper, "needs", ())
        self.needs: frozenset[Need] = frozenset([needs] if isinstance(needs, str) else needs)  # type: ignore[list-item]
        if not self.needs <= set(get_args(Need)):
            known = ", ".join(get_args(Need))
            raise ConfigurationError(f"{self.name}: needs may hold only {known}")

    # These are read afresh, since a stopper may change them as it learns more.
    @property
    def grace(self) -> float:
        grace: float | None = getattr(self.stopper, "grace", None)
        return math.inf if grace is None else grace

    @property
    def interrupts(self) -> bool:
        return bool(getattr(self.stopper, "interrupts", False))

    @property
    def replayable(self) -> bool:
        declared: bool | None = getattr(self.stopper, "replayable", None)
        return not self.live if declared is None else declared

    @property
    def budget_id(self) -> str | None:
        """What tells a budget that is held elsewhere from others, in any process."""
        if not offers(self, "claim"):
            return None
        # Every process in an organisation gets the same house limits.
        default = self.name if self.name.startswith(HOUSE_PREFIX) else None
        own = getattr(self.stopper, "budget_id", None)
        return own if isinstance(own, str) else default

    def explain(self, state: StopperState) -> str:
        return str(invoke(self, "explain", state) or "")

    def used(self, state: StopperState) -> float | None:
        share = invoke(self, "used", state)
        with blaming(self):
            return float(share) if share is not None and math.isfinite(share) else None

    def remaining(self, state: StopperState) -> Remaining:
        answer = invoke(self, "remaining", state)
        return answer if isinstance(answer, Remaining) else Remaining()

    def should_warn(self, topic: str) -> bool:
        return invoke(self, "should_warn", topic) is not False

    def warning_failed(self, topic: str) -> None:
        invoke(self, "warning_failed", topic)

    def __repr__(self) -> str:
        return f"NamedStopper({self.name!r})"


def _needs_polling(stopper: object) -> bool:
    """A subclass that answers in its own way does not inherit a promise about its base's answer."""
    for owner in (stopper, *type(stopper).__mro__):
        members = getattr(owner, "__dict__", {})
        if "needs_polling" in members or "__call__" in members:
            break
    return "needs_polling" not in members or bool(getattr(stopper, "needs_polling", True))


def offers(leaf: NamedStopper, member: str) -> bool:
    """Whether the stopper has an optional method of its own, not the base class's default."""
    method = getattr(leaf.stopper, member, None)
    default = getattr(SharedBudget, member, None)
    return callable(method) and getattr(method, "__func__", method) is not default


def invoke(leaf: NamedStopper, member: str, *args: object) -> Any:
    """Call an optional method. Gives None if there is none, and an awaitable if it is async."""
    if not offers(leaf, member):
        return None
    owner = leaf.speaker if member in ("explain", "used") else leaf.stopper
    with blaming(leaf):
        return getattr(owner, member)(*args)


async def resolve(leaf: NamedStopper, result: Any) -> Any:
    with blaming(leaf):
        return await result if inspect.isawaitable(result) else result


@contextmanager
def blaming(leaf: NamedStopper) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise blame(leaf, error) from error


def blame(leaf: NamedStopper, error: Exception) -> ConfigurationError | StopperError:
    """The error that ends a run whose stopper raised."""
    blamed = (
        ConfigurationError(f"{leaf.name}: {error}")
        if isinstance(error, ConfigurationError)
        else StopperError(f"the stopper {leaf.name} raised {describe(error)}")
    )
    blamed.__cause__ = error
    return blamed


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
