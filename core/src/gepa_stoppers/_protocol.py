"""What a stopper sees, and what it may offer."""

from __future__ import annotations

import inspect
import math
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

from ._errors import ConfigurationError

T = TypeVar("T")

Need = Literal["score", "tokens", "cost", "tool_calls"]
"""What a stopper may read that not every loop can supply."""
SPEND: frozenset[Need] = frozenset({"tokens", "cost"})


@dataclass(frozen=True)
class StopperState:
    """A run at one moment."""

    iteration: int
    """Iterations finished."""
    best_score: float
    """`-inf` until something is scored."""
    stagnation_counter: int
    """Iterations since the last new best, less those that were `deferred`."""
    total_evaluations: int
    """Evaluations started."""
    candidates_count: int
    elapsed_seconds: float
    """Active time, over all attempts of a resumed run."""
    latest_score: float | None = None
    """The last iteration's score, accepted or not."""
    _: KW_ONLY
    total_tokens: int = 0
    cost: float = 0.0
    """US dollars."""
    deferred: bool = False
    """Whether the last iteration is no sign that progress has stalled: the loop has a candidate
    that it has yet to score, or it found nothing to improve on in the examples that it drew."""
    estimated_cost: float = 0.0
    """The part of `cost` that nobody reported, as for a call whose reply never came."""
    reserved_cost: float = 0.0
    """What is set aside for work in flight. It is no part of `cost`."""


UNSTARTED = StopperState(0, -math.inf, 0, 0, 0, 0.0)


@dataclass(frozen=True, slots=True)
class Usage:
    """An amount of each thing that a budget can limit."""

    evaluations: int = 0
    tokens: int = 0
    cost: float = 0.0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.evaluations + other.evaluations, self.tokens + other.tokens, self.cost + other.cost
        )

    def __neg__(self) -> Usage:
        return Usage(-self.evaluations, -self.tokens, -self.cost)


NOTHING = Usage()


@dataclass(frozen=True, kw_only=True)
class Remaining:
    """What limits still allow. An amount that none of them limits is `math.inf`."""

    evaluations: float = math.inf
    tokens: float = math.inf
    cost: float = math.inf
    seconds: float = math.inf


@runtime_checkable
class StopperProtocol(Protocol):
    """Any callable, sync or async, that answers True to stop the run."""

    def __call__(self, state: StopperState, /) -> bool | Awaitable[bool]: ...


class Stopper:
    """Defaults for a stopper's optional members, and `a | b` and `a & b`."""

    live: bool = False
    """Also ask before each piece of work and while it runs, not only between iterations."""
    needs_polling: bool = True
    """False for a live stopper whose answer changes only with the state's counters, when its
    `remaining` seconds run out, or when its `watch` wakes the run. A subclass that overrides
    `__call__` is polled again, unless it sets this too."""
    grace: float = math.inf
    """Seconds that work in flight gets once this fires."""
    interrupts: bool = False
    """Whether a run that this stops was cut off and should be resumed."""
    needs: Collection[str] = ()
    """Which `Need`s this reads. A loop that cannot supply them refuses the policy. A stopper may
    add to them in `setup`. Only one that needs tokens or cost can refuse a call inside work that
    has started."""
    reentrant: bool = False
    """Whether one object may serve several runs at once, and be asked from any thread."""
    replayable: bool | None = None
    """Whether the answer depends on states alone. By default, true unless `live`."""

    def __call__(self, state: StopperState, /) -> bool | Awaitable[bool]:
        raise NotImplementedError

    def setup(self) -> Awaitable[None] | None:
        """Start fresh for a run."""

    def cleanup(self) -> Awaitable[None] | None:
        """Undo a successful `setup`, however the run ended."""

    def explain(self, state: StopperState) -> str:
        """One line for people, true whether or not this has fired."""
        return ""

    def used(self, state: StopperState) -> float | None:
        """The share of this limit that is used, from 0 to 1, if it has such a thing."""
        return None

    def remaining(self, state: StopperState) -> Remaining:
        """What this limit still allows."""
        return Remaining()

    async def watch(self, wake: Callable[[], None]) -> None:
        """Listen in the background for the length of the run. `wake()` has the run ask now."""

    def __or__(self, other: StopperProtocol) -> CompositeStopper:
        return CompositeStopper([self, other], "any")

    def __ror__(self, other: StopperProtocol) -> CompositeStopper:
        return CompositeStopper([other, self], "any")

    def __and__(self, other: StopperProtocol) -> CompositeStopper:
        return CompositeStopper([self, other], "all")

    def __rand__(self, other: StopperProtocol) -> CompositeStopper:
        return CompositeStopper([other, self], "all")


class CompositeStopper(Stopper):
    """Fires when any, or all, of its children do. Every child is asked, so order never matters.

    A run walks the tree and deals with the leaves itself. The methods here are for use by hand.
    """

    def __init__(
        self, stoppers: Iterable[StopperProtocol], mode: Literal["any", "all"] = "any"
    ) -> None:
        self.stoppers = list(stoppers) if isinstance(stoppers, Iterable) else []
        self.mode = mode
        if not self.stoppers or not all(map(callable, self.stoppers)):
            raise ConfigurationError("CompositeStopper: give a list of one or more stoppers")
        if mode not in ("any", "all"):
            raise ConfigurationError(f"CompositeStopper: mode is 'any' or 'all', not {mode!r}")

    def __call__(self, state: StopperState, /) -> bool | Awaitable[bool]:
        combine = any if self.mode == "any" else all
        return _when_resolved([stopper(state) for stopper in self.stoppers], combine)

    def setup(self) -> Awaitable[None] | None:
        return self._tell_children("setup")

    def cleanup(self) -> Awaitable[None] | None:
        return self._tell_children("cleanup")

    def _tell_children(self, method: str) -> Awaitable[None] | None:
        results = [getattr(child, method)() for child in self.stoppers if hasattr(child, method)]
        return _when_resolved(results, lambda _: None)

    def __repr__(self) -> str:
        return f"CompositeStopper({self.stoppers!r}, mode={self.mode!r})"


def _when_resolved(results: list[Any], then: Callable[[list[Any]], T]) -> T | Awaitable[T]:
    """`then(results)`: at once if none is awaitable, or else as a coroutine."""

    async def later() -> T:
        return then([await each if inspect.isawaitable(each) else each for each in results])

    return later() if any(map(inspect.isawaitable, results)) else then(results)
