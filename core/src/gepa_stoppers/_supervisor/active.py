"""A run while it goes: its phase, its decision to stop, and the tasks that watch over it."""

from __future__ import annotations

import enum
import logging
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

from .._concurrency.loop import Alarm, Latch, Loop
from .._concurrency.tasks import concurrently
from .._errors import ConfigurationError, EvolutionError
from .._policy.leaf import NamedStopper, blaming, invoke, resolve
from .._policy.tree import Policy, verdict
from .._protocol import SPEND, Need, StopperState
from .._results import Result, StopReason
from .decision import Fired, Stop, decide
from .ledger import Ledger
from .stoppers import POLL_SECONDS, Stoppers, seconds_until_due

CallUnit = Literal["evaluation", "iteration"] | None

_GRACE_AFTER_ERROR = 5.0
_log = logging.getLogger("gepa_stoppers")


class Phase(enum.IntEnum):
    RUNNING = enum.auto()
    STOPPING = enum.auto()
    """No new work starts. Work in flight has its grace, and may still make its nested calls."""
    CUT_OFF = enum.auto()
    """The grace is over. Work in flight is cancelled, and nothing at all starts."""
    ENDED = enum.auto()
    """The block has been left, and the clock has stopped."""


class ActiveRun:
    """The phase only moves forward, and it and the counters change only under `lock`.

    So whoever holds the lock can ask the stoppers and count new work as one step, in any thread.
    """

    def __init__(
        self,
        kind: str,
        policy: Policy,
        lenient: frozenset[NamedStopper],
        ledger: Ledger,
        loop: Loop,
        *,
        labels: Mapping[str, str],
        counts_calls_as: CallUnit,
        reads_traffic: bool,
        is_main_flow: bool,
        is_after_a_limit: bool,
    ) -> None:
        self.kind = kind
        self.labels = labels
        self.counts_calls_as = counts_calls_as
        self.is_main_flow = is_main_flow
        self.is_after_a_limit = is_after_a_limit
        """Whether its thread or task had outlived a run with a spend limit when it opened."""
        self.policy = policy
        self.lenient = lenient
        """The house limits that only warn when the loop cannot feed them."""
        self.limited_spend = policy.needs & SPEND
        self.ledger = ledger
        self.loop = loop
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.stoppers = Stoppers(policy, self.fail, reads_traffic=reads_traffic)
        self.phase = Phase.RUNNING
        self.stopping, self.cut_off = Latch(), Latch()
        """Each opens when the run reaches that phase."""
        self.on_phase: Callable[[], None] = lambda: None
        """Called under the lock when the phase moves, or an ending or an error closes the run."""
        self.hooks_running = 0
        self.stop: Stop | None = None
        self.finished: tuple[StopReason, str] | None = None
        self.postponed: list[Callable[[], None]] | None = None
        """While the loop has last work to do: the endings that wait until it is done."""
        self.error: Exception | None = None
        self.result: Result | None = None
        self._deadline = math.inf
        self._alarms = [Alarm(loop)]
        self._warned: set[object] = set()

    @property
    def grace_is_over(self) -> bool:
        return self.ledger.seconds() >= self._deadline

    @property
    def is_ending(self) -> bool:
        return self.phase >= Phase.STOPPING or bool(self.postponed)

    def poll(self) -> bool:
        """Ask the sync live stoppers now. True if the run is stopping."""
        with self.lock:
            self.decide(self.stoppers.ask_live(self.ledger.state()))
        return self.is_ending

    def decide(self, fired: Fired, note: str = "") -> None:
        """Stop the run if the policy says so."""
        if not (fired or self.stop):
            return
        with self.lock, self.failing():
            earlier = self.stop
            self.stop = decide(self.policy, fired, self.ledger.seconds(), earlier, note)
            if self.stop is not None:
                if earlier is None and self.finished is None:
                    _log.info("This %s is stopping. %s", self.kind, self.stop.explanation)
                self._stop_by(self.stop.deadline)

    def finish(self, reason: StopReason, explanation: str) -> None:
        with self.lock:
            self.finished = self.finished or (reason, explanation)
            self._stop_by(math.inf)

    def end(self, ending: Callable[[], None]) -> None:
        """For a stop that can wait for the loop's last work, since no limit has been reached."""
        with self.lock:
            if self.postponed is None or self.phase > Phase.RUNNING:
                ending()
            else:
                self.postponed.append(ending)
                self.on_phase()

    def cut_off_within(self, seconds: float) -> None:
        with self.lock:
            self._stop_by(self.ledger.seconds() + seconds)

    def fail(self, error: Exception) -> None:
        with self.lock:
            if self.error is None:
                self.error = error
                self.cut_off_within(_GRACE_AFTER_ERROR)
                self.on_phase()

    @contextmanager
    def failing(self) -> Iterator[None]:
        """Have an error end the run, where raising it would lose it or other work in flight."""
        try:
            yield
        except EvolutionError as error:
            self.fail(error)

    def advance(self, phase: Phase) -> None:
        with self.lock:
            self.phase = max(self.phase, phase)
            self.stopping.open()
            if self.phase >= Phase.CUT_OFF:
                self.cut_off.open()
            self.on_phase()

    def require(self, need: Need, problem: str) -> None:
        """Raise if a stopper needs what the loop has failed to give. House limits may just warn."""
        for leaf in self.policy.leaves:
            if need in leaf.needs:
                if leaf not in self.lenient:
                    raise ConfigurationError(f"{leaf.name} needs {need}, but {problem}")
                self.warn_once(leaf, f"{leaf.name} needs {need}, but {problem}")

    def warn_of_unseen(self, spend: str, needs: frozenset[Need] = SPEND) -> None:
        """Tell, once for each stopper, of spend that its limit cannot see."""
        for leaf in self.policy.leaves:
            if leaf.needs & needs:
                topic = leaf if leaf in self.lenient else (leaf, spend)
                self.warn_once(topic, f"{leaf.name} cannot see {spend}")

    def warn_of_unknown_cost(self) -> None:
        """For usage that no piece of work answers for, such as an observer's."""
        if self.ledger.counters.total_cost is None and not self.error:
            self.warn_of_unseen("usage that has no known cost", frozenset({"cost"}))

    def warn_once(self, topic: object, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            _log.warning("%s", message)

    def wake(self, within: float = 0.0) -> None:
        """Have the live stoppers asked soon. Safe in any thread, and in a signal handler."""
        for alarm in self._alarms:
            alarm.set(within)

    async def until_grace_is_over(self) -> None:
        """Ask the sync live stoppers whenever an answer may have changed. In between, sleep."""
        while True:
            with self.lock:
                state = self.ledger.state()
                self.decide(fired := self.stoppers.ask_live(state))
            # Only hooks that hang are abandoned: a quick one gets a moment more.
            left = self._deadline + POLL_SECONDS * bool(self.hooks_running) - self.ledger.seconds()
            if left <= 0:
                return
            sleep = POLL_SECONDS  # A stopper may shorten its grace without a word.
            if self.phase is Phase.RUNNING:
                with self.failing():
                    sleep = seconds_until_due(self.stoppers.live, state, fired)
            await self._alarms[0].wait(min(sleep, max(left, 1e-6)))

    async def keep_asking(self, leaf: NamedStopper) -> None:
        """For an async live stopper, in a task of its own so that it delays no other."""
        self._alarms.append(alarm := Alarm(self.loop))
        answers = self.stoppers.last_answers
        with self.failing():
            while True:
                state = self.ledger.state()
                with blaming(leaf):
                    answer = leaf.stopper(state)
                if await resolve(leaf, answer):
                    answers[leaf] = state
                    self.poll()
                else:
                    answers.pop(leaf, None)
                await alarm.wait(seconds_until_due([leaf], state, answers))

    async def watch(self, leaf: NamedStopper) -> None:
        with self.failing():
            await resolve(leaf, invoke(leaf, "watch", self.wake))

    async def ask_at_boundary(self, state: StopperState) -> None:
        stoppers = self.stoppers
        withheld: Fired = {}

        def on_yes(leaf: NamedStopper) -> None:
            at_once = leaf.live or self.postponed is None
            (stoppers.last_answers if at_once else withheld)[leaf] = state
            self.poll()

        def conclude() -> None:
            if withheld:
                stoppers.last_answers.update(withheld)
                self.poll()
            for limit in reached:
                self.finish(limit.reason, limit.ending)

        stoppers.last_boundary = state
        for leaf in stoppers.boundary:
            stoppers.last_answers.pop(leaf, None)
        pending = stoppers.ask([*stoppers.boundary, *stoppers.async_live], state, on_yes)
        self.poll()
        if pending:
            with self.stopping.cancelling():
                await concurrently(pending)
        now = self.ledger.state()  # After an outage, `state` is that of an earlier iteration.
        reached = [leaf.stopper for leaf in stoppers.loop_limits if leaf.stopper(now)]
        with self.lock:
            if reached or (withheld and verdict(self.policy, stoppers.ask_live(now) | withheld)):
                self.end(conclude)
            else:
                conclude()

    def _stop_by(self, deadline: float) -> None:
        if deadline < self._deadline or self.phase is Phase.RUNNING:
            self._deadline = min(deadline, self._deadline)
            self.advance(Phase.STOPPING)
            self._alarms[0].set()
