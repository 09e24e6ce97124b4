"""Asks the stoppers, and holds the decision to stop."""

from __future__ import annotations

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import anyio

from .._errors import EvolutionError
from .._policy.tree import NamedStopper, Policy, Verdict, blame, blaming, invoke, resolve, verdict
from .._protocol import StopperState
from .._results import Limit, StopCause, StopReason
from .._tasks import Trigger, concurrently
from .ledger import Ledger
from .loop import HomeLoop, until

TICK_SECONDS = 0.025
_GRACE_AFTER_ERROR = 5.0

Fired = dict[NamedStopper, StopperState]
"""The stoppers that said yes, and the state that each said it to."""


class Referee:
    def __init__(self, policy: Policy, ledger: Ledger, loop: HomeLoop) -> None:
        self.policy = policy
        self.stopped = False
        self.verdict: Verdict | None = None
        self.finished: tuple[StopReason, str] | None = None
        self.error: EvolutionError | None = None
        self.stopping = Trigger()
        """Guards waits that a stop makes pointless."""
        self.cut = Trigger()
        """Guards work, which a stop cancels once its grace is over."""
        self.hooks_running = 0
        self.awaited: list[NamedStopper] = []
        self.reentrant = True
        """Whether every live stopper is."""
        self._inline: tuple[NamedStopper, ...] = ()
        self._boundary: list[NamedStopper] = []
        self._standing: Fired = {}
        self._last_boundary: StopperState | None = None
        self._reasons: dict[NamedStopper, str] = {}
        self._deadline = math.inf
        self._ledger = ledger
        self._loop = loop
        self._woken = anyio.Event()

    @property
    def causes(self) -> tuple[StopCause, ...]:
        return tuple(StopCause(leaf.name, why) for leaf, why in list(self._reasons.items()))

    def limits(self) -> tuple[Limit, ...]:
        now = self._ledger.state()
        shown = dict.fromkeys((*self._inline, *self.awaited), now)
        if self._last_boundary is not None:
            shown.update(dict.fromkeys(self._boundary, self._last_boundary))
        limits = (
            Limit(leaf.name, leaf.explain(shown[leaf]), leaf.used(shown[leaf]))
            for leaf in self.policy.leaves
            if leaf in shown
        )
        return tuple(limit for limit in limits if limit.explanation or limit.used is not None)

    def enlist(self, leaf: NamedStopper) -> None:
        if not leaf.live:
            self._boundary.append(leaf)
            return
        # Only an answer shows whether it is async, and a live stopper doesn't mind the question.
        with blaming(leaf):
            answer = leaf.stopper(self._ledger.state())
        if inspect.iscoroutine(answer):
            answer.close()
        if inspect.isawaitable(answer):
            self.awaited.append(leaf)
        else:
            self._inline += (leaf,)
        self.reentrant &= leaf.reentrant

    def ask_inline(self, state: StopperState) -> Fired:
        """The sync live stoppers' present answers, with every other stopper's last one."""
        fired = self._standing.copy()
        for leaf in self._inline:
            try:
                if answer := leaf.stopper(state):
                    if inspect.isawaitable(answer):
                        raise TypeError("a live stopper must be always sync or always async")
                    fired[leaf] = state
            except Exception as error:
                self._inline = tuple(other for other in self._inline if other is not leaf)
                self.fail(blame(leaf, error))
        return fired

    def poll(self) -> None:
        with self._ledger.lock:
            if fired := self.ask_inline(self._ledger.state()):
                self.rule(fired)

    async def ask_at_boundary(self, state: StopperState) -> None:
        def stand(leaf: NamedStopper) -> None:
            self._standing[leaf] = state
            self.poll()

        self._last_boundary = state
        for leaf in self._boundary:
            self._standing.pop(leaf, None)
        pending = self._ask([*self._boundary, *self.awaited], state, stand)
        self.poll()
        if pending:
            with self.stopping.guard():
                await concurrently(pending)

    async def remind(self, state: StopperState) -> None:
        """Show boundary stoppers a state from an earlier attempt. Their answers no longer count."""
        for answer in self._ask(self._boundary, state, lambda _: None):
            await answer()

    async def ask_awaited(self, state: StopperState) -> Fired:
        """The async live stoppers' answers. Returns early once they are enough to stop."""
        fired: Fired = {}

        def hear(leaf: NamedStopper) -> None:
            fired[leaf] = state
            if verdict(self.policy, fired):
                scope.cancel()

        with anyio.CancelScope() as scope:
            await concurrently(self._ask(self.awaited, state, hear))
        return fired

    def rule(self, fired: Fired, note: str = "") -> None:
        """Stop the run if the policy says so. A stop is final, and its grace can only shrink."""
        with self._ledger.lock, self.failing():
            found = verdict(self.policy, fired.keys() | self._reasons.keys())
            if found is None:
                return
            changed = self.verdict is not None and self.verdict.interrupts != found.interrupts
            self.verdict = found
            self._stop(found.grace)
            for leaf in found.leaves:
                if leaf not in self._reasons or (changed and leaf in fired):
                    self._reasons[leaf] = "returned True"  # Stands if `explain` raises.
                    self._reasons[leaf] = (leaf.explain(fired[leaf]) or "returned True") + note

    def finish(self, reason: StopReason, explanation: str) -> None:
        self.finished = self.finished or (reason, explanation)
        self._stop(math.inf)

    def fail(self, error: EvolutionError) -> None:
        self.error = self.error or error
        self._stop(_GRACE_AFTER_ERROR)

    @contextmanager
    def failing(self) -> Iterator[None]:
        """Have an error end the run, where raising it would lose it or other work in flight."""
        try:
            yield
        except EvolutionError as error:
            self.fail(error)

    def wake(self) -> None:
        self._loop.call_soon(lambda: self._woken.set())  # noqa: PLW0108 - the event is replaced

    async def monitor(self, enclosing_run_is_cut: Callable[[], object]) -> None:
        """Ask the sync live stoppers at every tick, and cut the work off when grace runs out."""
        while True:
            self._woken = anyio.Event()
            self.poll()
            if self.stopped:
                self.stopping.pull()
            grace_left = self._deadline - self._ledger.elapsed()
            if grace_left <= 0 or enclosing_run_is_cut():
                with anyio.move_on_after(TICK_SECONDS):  # Only hooks that hang are abandoned.
                    await until(lambda: not self.hooks_running)
                self.end()
                return
            with anyio.move_on_after(min(TICK_SECONDS, grace_left)):
                await self._woken.wait()

    def end(self) -> None:
        with self._ledger.lock:  # Work that another thread is admitting must be counted first.
            self.stopped = True
        self.stopping.pull()
        self.cut.pull()

    async def attend(self, leaf: NamedStopper) -> None:
        """Keep asking an async live stopper, in a task of its own so that it delays no other."""
        with self.failing():
            while True:
                state = self._ledger.state()
                with blaming(leaf):
                    answer = leaf.stopper(state)
                if await resolve(leaf, answer):
                    self._standing[leaf] = state
                    self.poll()
                else:
                    self._standing.pop(leaf, None)
                await anyio.sleep(TICK_SECONDS)

    async def listen(self, leaf: NamedStopper) -> None:
        with self.failing():
            await resolve(leaf, invoke(leaf, "watch", self.wake))

    def _ask(
        self,
        leaves: Iterable[NamedStopper],
        state: StopperState,
        on_yes: Callable[[NamedStopper], None],
    ) -> list[Callable[[], Awaitable[None]]]:
        """Put the question to each. Gives a job for each answer that is still to come."""

        async def hear(leaf: NamedStopper, answer: object) -> None:
            with self.failing():
                if await resolve(leaf, answer):
                    on_yes(leaf)

        pending: list[Callable[[], Awaitable[None]]] = []
        for leaf in leaves:
            try:
                answer = leaf.stopper(state)
                if answer is not False and inspect.isawaitable(answer):
                    pending.append(partial(hear, leaf, answer))
                elif answer:
                    on_yes(leaf)
            except Exception as error:
                self.fail(blame(leaf, error))
        return pending

    def _stop(self, grace: float) -> None:
        with self._ledger.lock:
            deadline = self._ledger.elapsed() + grace
            if deadline < self._deadline or not self.stopped:
                self._deadline = min(deadline, self._deadline)
                self.stopped = True
                self.wake()
