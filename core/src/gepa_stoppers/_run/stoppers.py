"""The stoppers of one run: their set-up, the questions that they are put, and their clean-up."""

from __future__ import annotations

import inspect
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import anyio

from .._concurrency.tasks import concurrently
from .._errors import ConfigurationError, EvolutionError
from .._policy.tree import (
    NamedStopper,
    Policy,
    blame,
    blaming,
    invoke,
    offers,
    only_with,
    resolve,
    verdict,
)
from .._protocol import Stopper, StopperState
from .._results import Limit, StopReason
from .decision import Fired

POLL_SECONDS = 0.025
_LONGEST_SLEEP_SECONDS = 10.0
"""The wall clock may jump while we sleep, as when a laptop wakes."""
_CLEANUP_SECONDS = 5.0
_log = logging.getLogger("gepa_stoppers")


PendingAnswer = Callable[[], Awaitable[None]]


class LoopLimit(Stopper):
    """A loop's own limit. It ends the run as `finish` does, once the other stoppers have spoken."""

    reason: StopReason
    ending: str
    """The result's explanation."""

    def should_warn(self, topic: str) -> bool:
        return False  # It is how the loop is meant to end.


class Stoppers:
    """A stopper is asked nothing before it is added, which is once it has been set up.

    One that raises is passed to `on_error`, and never keeps the others from being asked.
    """

    def __init__(
        self, policy: Policy, on_error: Callable[[EvolutionError], None], *, reads_traffic: bool
    ) -> None:
        self.policy = policy
        self.of_conversations = [
            leaf for leaf in policy.leaves if reads_traffic and "tool_calls" in leaf.needs
        ]
        self.live: tuple[NamedStopper, ...] = ()
        self.async_live: list[NamedStopper] = []
        self.boundary: list[NamedStopper] = []
        self.loop_limits: list[NamedStopper] = []
        self.last_answers: Fired = {}
        """The boundary and async stoppers whose last answer was yes."""
        self.last_boundary: StopperState | None = None
        self._last_steps: dict[NamedStopper, StopperState] = {}
        self._on_error = on_error

    def add(self, leaf: NamedStopper, state: StopperState) -> None:
        if leaf in self.of_conversations:
            return
        if not leaf.live:
            is_own = isinstance(leaf.stopper, LoopLimit)
            (self.loop_limits if is_own else self.boundary).append(leaf)
            return
        # Only an answer shows whether it is async, and a live stopper doesn't mind the question.
        with blaming(leaf):
            answer = leaf.stopper(state)
        if inspect.iscoroutine(answer):
            answer.close()
        if inspect.isawaitable(answer):
            self.async_live.append(leaf)
        else:
            self.live += (leaf,)

    def heard(self, leaf: NamedStopper, copy: object, state: StopperState, *, is_yes: bool) -> None:
        """What one conversation's copy has said."""
        leaf.speaker, self._last_steps[leaf] = copy, state
        self.last_answers.pop(leaf, None)
        if is_yes:
            self.last_answers[leaf] = state

    def ask_live(self, state: StopperState) -> Fired:
        """The sync live stoppers' present answers, with every other stopper's last one."""
        fired = self.last_answers.copy()
        for leaf in self.live:
            try:
                if answer := leaf.stopper(state):
                    if inspect.isawaitable(answer):
                        raise TypeError("a live stopper must be always sync or always async")
                    fired[leaf] = state
            except Exception as error:
                self.live = tuple(other for other in self.live if other is not leaf)
                self._on_error(blame(leaf, error))
        return fired

    async def ask_async_live(self, state: StopperState) -> Fired:
        """Returns early, once the answers so far are enough to stop."""
        fired: Fired = {}

        def on_yes(leaf: NamedStopper) -> None:
            fired[leaf] = state
            if verdict(self.policy, fired):
                scope.cancel()

        with anyio.CancelScope() as scope:
            await concurrently(self.ask(self.async_live, state, on_yes))
        return fired

    def ask(
        self,
        leaves: Iterable[NamedStopper],
        state: StopperState,
        on_yes: Callable[[NamedStopper], object],
    ) -> list[PendingAnswer]:
        """Put the question to each. Gives a job for each answer that is still to come."""

        async def await_answer(leaf: NamedStopper, answer: Awaitable[object]) -> None:
            try:
                if await answer:
                    on_yes(leaf)
            except Exception as error:
                self._on_error(blame(leaf, error))

        pending: list[PendingAnswer] = []
        for leaf in leaves:
            try:
                if inspect.isawaitable(answer := leaf.stopper(state)):
                    pending.append(partial(await_answer, leaf, answer))
                elif answer:
                    on_yes(leaf)
            except Exception as error:
                self._on_error(blame(leaf, error))
        return pending

    def limits(self, now: StopperState) -> tuple[Limit, ...]:
        shown = (
            dict.fromkeys((*self.live, *self.async_live, *self.loop_limits), now) | self._last_steps
        )
        if self.last_boundary is not None:
            shown.update(dict.fromkeys(self.boundary, self.last_boundary))
        limits = (
            Limit(leaf.name, leaf.explain(state), leaf.used(state), only_with(self.policy, leaf))
            for leaf in self.policy.leaves
            if (state := shown.get(leaf))
        )
        return tuple(limit for limit in limits if limit.explanation or limit.used is not None)


def seconds_until_due(leaves: Iterable[NamedStopper], asked: StopperState, fired: Fired) -> float:
    """How soon one of these live stoppers may change its answer with nothing to wake the run."""
    soonest = math.inf
    for leaf in leaves:
        if leaf.needs_polling:
            soonest = min(soonest, POLL_SECONDS)
        elif leaf not in fired and (left := leaf.remaining(asked).seconds) < math.inf:
            # Never 0, or a stopper whose time has run out and which has not fired would spin.
            soonest = min(soonest, max(left, 0.001), _LONGEST_SLEEP_SECONDS)
    return soonest


_in_use: set[int] = set()
_in_use_lock = threading.Lock()


class Lifecycle:
    """Every `setup` that succeeds is followed by one `cleanup`, however the run ends.

    Both are called in the caller's thread, where signal handlers can be set. What they return is
    awaited later, on the run's event loop.
    """

    def __init__(self, leaves: Collection[NamedStopper]) -> None:
        self.ready: list[NamedStopper] = []
        self._leaves = leaves
        self._pending: dict[NamedStopper, Awaitable[object]] = {}
        self._errors: list[EvolutionError] = []

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """A stopper with a `setup` has state for one run, which a second run would corrupt."""
        stateful = {
            id(leaf.stopper): leaf
            for leaf in self._leaves
            if offers(leaf, "setup") and not leaf.reentrant
        }
        with _in_use_lock:
            if shared := _in_use.intersection(stateful):
                raise ConfigurationError(
                    f"{stateful[shared.pop()].name} is in use by another run. "
                    "Give each run its own object, or name it in the policy."
                )
            _in_use.update(stateful)
        try:
            yield
        finally:
            with _in_use_lock:
                _in_use.difference_update(stateful)

    def set_up(self) -> None:
        for leaf in self._leaves:
            result = invoke(leaf, "setup")
            if inspect.isawaitable(result):
                self._pending[leaf] = result
            else:
                self.ready.append(leaf)

    @property
    def is_setting_up(self) -> bool:
        return bool(self._pending)

    async def finish_set_up(self) -> None:
        async def finish(leaf: NamedStopper) -> None:
            await resolve(leaf, self._pending.pop(leaf))
            self.ready.append(leaf)

        await concurrently([partial(finish, leaf) for leaf in self._pending])

    def clean_up(self) -> None:
        while self._pending:
            if inspect.iscoroutine(never_begun := self._pending.popitem()[1]):
                never_begun.close()
        while self.ready:
            leaf = self.ready.pop()
            with self._collecting():
                if inspect.isawaitable(result := invoke(leaf, "cleanup")):
                    self._pending[leaf] = result

    async def finish_cleanup(self) -> None:
        for leaf, result in self._pending.items():
            with self._collecting(), anyio.move_on_after(_CLEANUP_SECONDS, shield=True):
                await resolve(leaf, result)

    def report_errors(self, *, raising: bool) -> None:
        """Raise the first error of `cleanup`, unless it would hide the one that ended the run."""
        for error in self._errors[1 if raising else 0 :]:
            _log.error("While cleaning up, %s", error)
        if raising and self._errors:
            raise self._errors[0]

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except EvolutionError as error:
            self._errors.append(error)
