"""One stopper of a policy: its optional members, and whose fault it is if one raises."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

from .._errors import ConfigurationError, StopperError, describe
from .._protocol import Need, Remaining, StopperState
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
    with blaming(leaf):
        return getattr(leaf.speaker if member in ("explain", "used") else leaf.stopper, member)(
            *args
        )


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
