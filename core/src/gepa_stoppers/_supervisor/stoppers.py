"""Puts questions to the stoppers of one run."""

from __future__ import annotations

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

import anyio

from .._concurrency.tasks import concurrently
from .._errors import EvolutionError
from .._policy.leaf import NamedStopper, blame, blaming
from .._policy.tree import Policy, only_with, verdict
from .._protocol import Stopper, StopperState
from .._results import Limit, StopReason
from .decision import Fired

POLL_SECONDS = 0.025
_LONGEST_SLEEP_SECONDS = 10.0
"""The wall clock may jump while we sleep, as when a laptop wakes."""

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
