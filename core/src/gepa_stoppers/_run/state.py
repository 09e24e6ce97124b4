"""A run's state machine: its phase, and which work it lets start.

    RUNNING --(a stop, an error, `finish`)--> STOPPING --(the grace is over)--> CUT_OFF --> ENDED

The phase only moves forward. It, the counters and the reservations change only under one lock, so
any thread can ask the stoppers and count new work as a single step.

Each piece of paid work brings a `Ticket` to `request`, and starts only if the live stoppers, shown
all that is used and reserved, have just said no. `_decide` gives the answer, and `_apply` acts:

    admit    The work is counted, and holds its reservation until `release`.
    wait     It does not fit, but work in flight may make room. It joins a line, and each release
             has the first in line asked about again. A call never passes one that came before it.
    refuse   The run is ending, or it stops now because the ticket would pass a limit.

                                       RUNNING    STOPPING      CUT_OFF, ENDED
    New work                           asked      refused       refused
    A part of work in flight,          asked only about spend   refused
    or closing work

A model call is sized to its share of the room each time that it is asked about. Async stoppers and
shared budgets cannot be asked under the lock, so where a run has them, a ticket first queues for
`keep_checking`, which brings their answers to the same `_decide`.
"""

from __future__ import annotations

import enum
import logging
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from .._concurrency.loop import Alarm, Latch, Loop
from .._errors import ConfigurationError, EvolutionError, JournalError
from .._policy.tree import NamedStopper, Policy, combine, invoke, remaining, resolve, verdict
from .._protocol import NOTHING, SPEND, Need, Remaining, StopperState, Usage
from .._results import Result, StopReason
from .decision import CANNOT_WAIT, Fired, Stop, decide, shortfall
from .ledger import Ledger
from .reservations import Reservations, Ticket
from .setup import Setup
from .shared_budgets import SharedBudgets
from .stoppers import POLL_SECONDS, Stoppers

if TYPE_CHECKING:
    from .hooks import CallHooks


_Answer = Literal["admit", "refuse", "wait", "ask again"]
_ASK_AGAIN_SECONDS = 0.25
_JUST_UNDER = 1 - 2e-9
"""Leaves room for a limit that allows a part in a billion for rounding, as `max_cost` does."""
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


class RunState:
    hooks: CallHooks
    """Set by the attempt that makes it, since the hooks need the run too."""

    def __init__(
        self,
        policy: Policy,
        ledger: Ledger,
        loop: Loop,
        enclosing: tuple[RunState, ...],
        setup: Setup,
    ) -> None:
        self.policy, self.ledger, self.loop, self.setup = policy, ledger, loop, setup
        self.kind = setup.kind
        self.limited_spend = policy.needs & SPEND
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.stoppers = Stoppers(policy, self.fail, reads_traffic=setup.reads_traffic)
        self.budgets: SharedBudgets = SharedBudgets(
            self, [each.budgets for each in enclosing], setup.charged_elsewhere
        )
        self.alarms = [Alarm(loop)]
        """Wake the tasks that ask the live stoppers. The first is for the sync ones."""
        self.saw_usage = False
        self._warned: set[object] = set()

        self.phase = Phase.RUNNING
        self.stopping, self.cut_off = Latch(), Latch()
        """Each opens when the run reaches that phase."""
        self.deadline = math.inf
        """The active time at which the grace is over."""
        self.stop: Stop | None = None
        self.is_unwinding = False
        """Whether `Stopped` has been raised for it."""
        self.finished: tuple[StopReason, str] | None = None
        self.postponed: list[Callable[[], None]] | None = [] if setup.has_last_work else None
        """While the loop has last work to do: the endings that wait until it is done."""
        self.error: Exception | None = None
        self.result: Result | None = None

        self.in_flight: dict[object, int] = {}
        """Work and hooks that a stop gives their grace, each with its thread."""
        self.hooks_running = 0
        self.reservations = Reservations()
        self._releases = 0
        self._to_check: OrderedDict[Ticket, None] = OrderedDict()
        self._is_waiting = False
        """Whether the first of `_to_check` is waiting for other runs to make room."""
        self._check_alarm = Alarm(loop)
        self._drained = Latch()
        self._calls_settled: Latch | None = None
        self._giving_way: dict[Callable[[], object], None] = {}

    # The phase.

    @property
    def grace_is_over(self) -> bool:
        return self.ledger.seconds() >= self.deadline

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
                self._refuse_waiters()

    def stop_short(self, fired: Fired, note: str) -> None:
        """Stop for what was asked for, but explain the stop by what was really used."""
        with self.lock:
            self.poll()
            actual = self.ledger.state()
            shown = {leaf: actual if leaf.live else state for leaf, state in fired.items()}
            self.end(partial(self.decide, shown, note))

    def cut_off_within(self, seconds: float) -> None:
        with self.lock:
            self._stop_by(self.ledger.seconds() + seconds)

    def fail(self, error: Exception) -> None:
        with self.lock:
            if self.error is None:
                self.error = error
                self.cut_off_within(_GRACE_AFTER_ERROR)
                self._refuse_waiters()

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
            self._refuse_waiters()

    def wake(self, within: float = 0.0) -> None:
        """Have the live stoppers asked soon. Safe in any thread, and in a signal handler."""
        for alarm in self.alarms:
            alarm.set(within)

    def _stop_by(self, deadline: float) -> None:
        if deadline < self.deadline or self.phase is Phase.RUNNING:
            self.deadline = min(deadline, self.deadline)
            self.advance(Phase.STOPPING)
            self.alarms[0].set()

    # Admission.

    def request(self, ticket: Ticket) -> None:
        """`ticket.answered` opens, now or later. Call `release` when the work ends or gives up."""
        with self.lock:
            is_open = self._must_ask(ticket) and not self._is_closed_to(ticket)
            if is_open and self.reservations.must_queue(ticket):
                self.reservations.join_line(ticket)
            elif is_open and self.has_async_checks:
                self._to_check[ticket] = None
                self._check_alarm.set()
            else:
                self._resize(ticket)
                while (answer := self._decide(ticket, {})) == "ask again":
                    pass
                self._apply(ticket, answer)

    def release(self, ticket: Ticket) -> None:
        """End admitted work, or withdraw a request."""
        with self.lock:
            if not ticket.answered.is_open:
                self._apply(ticket, "refuse")
            elif self.reservations.holds(ticket):
                self.unreserve(ticket)
            if ticket.reserves:
                self._serve_line()
            if self._calls_settled and not self.reservations.calls:
                self._calls_settled.open()
            self.end_in_flight(ticket.work)

    def unreserve(self, ticket: Ticket) -> None:
        self._releases += 1
        self.reservations.release(ticket)
        reserved = replace(ticket.usage, evaluations=0)
        self.budgets.give_back(self.budgets.charged_for(ticket.url), reserved)
        with self.failing():
            if not ticket.is_call:
                self.ledger.write_usage(reserved=self.reservations.unspent)
            elif ticket.call_id is not None:
                call_id, ticket.call_id = ticket.call_id, None
                self.ledger.write("unsent", id=call_id)

    def _decide(self, ticket: Ticket, fired: Fired) -> _Answer:
        """`fired` is what the async stoppers and the shared budgets have said."""
        with self.lock:
            if self._must_ask(ticket):
                fired = self.stoppers.ask_live(self._shown(ticket)) | fired
            if ticket.answered.is_open or self._is_closed_to(ticket):
                return "refuse"
            found = verdict(self.policy, fired) if fired else None
            if found is None or (ticket.only_spend_limits_apply and not found.limits_spend):
                return "admit"
            if ticket.reserves and self.reservations.join_line(ticket):
                for give_way in list(self._giving_way):
                    give_way()
                return "wait"
            if found.limits_spend and self._shrink(ticket):
                return "ask again"
            self._stop_for(ticket, fired)
            return "refuse"

    def _apply(self, ticket: Ticket, answer: _Answer) -> None:
        if answer == "wait" or ticket.answered.is_open:
            return
        self._to_check.pop(ticket, None)
        if ticket.reserves:
            self.reservations.leave_line(ticket)
        if answer == "admit":
            try:
                self._count_in(ticket)
            except JournalError as error:
                self.fail(error)
        ticket.answered.open()

    def _count_in(self, ticket: Ticket) -> None:
        ledger, usage = self.ledger, ticket.usage
        if usage.evaluations or not ticket.nested:
            ledger.write("work", evaluations=usage.evaluations)
            self.wake(POLL_SECONDS)
        if ticket.reserves and not ticket.is_call:
            reserved = self.reservations.unspent + replace(usage, evaluations=0)
            ledger.write_usage(reserved=reserved, priced=True if usage.cost else None)
        if ticket.reserves:
            self.reservations.hold(ticket)
        if not ticket.nested:
            self.in_flight[ticket.work] = ticket.thread
        ticket.admitted = True

    def _stop_for(self, ticket: Ticket, fired: Fired) -> None:
        found = verdict(self.policy, fired)
        is_for_room = found is not None and found.limits_spend and ticket.reserves
        is_unreachable = found is not None and found.interrupts
        if (is_for_room or ticket.usage.evaluations > 1) and not is_unreachable:
            leaves, state = found.leaves if found else (), self.ledger.state()
            note = ""
            with self.failing():
                note = shortfall(ticket.usage, ticket.explain(), leaves, state)
            if ticket.blocked_thread is not None and self.reservations.calls:
                note += CANNOT_WAIT
            self.stop_short(fired, note)
        else:
            self.decide(fired)

    def _must_ask(self, ticket: Ticket) -> bool:
        return not ticket.only_spend_limits_apply or bool(self.limited_spend)

    def _is_closed_to(self, ticket: Ticket) -> bool:
        if ticket.is_call and self._calls_settled is not None:
            return True
        if ticket.only_spend_limits_apply and self.error is None:
            return self.phase >= Phase.CUT_OFF
        return self.is_ending

    def _serve_line(self) -> None:
        line = self.reservations.line
        while line:
            self.request(first := next(iter(line)))
            if first in line:
                return

    def _refuse_waiters(self) -> None:
        for ticket in (*self.reservations.line, *self._to_check):
            if self._is_closed_to(ticket):
                self._apply(ticket, "refuse")
        if self.phase >= Phase.CUT_OFF:
            self._drained.open()

    # Admission that has to await async stoppers and shared budgets.

    @property
    def has_async_checks(self) -> bool:
        """Whether admission awaits async stoppers or shared budgets, on the run's event loop."""
        return bool(self.stoppers.async_live or self.budgets.all)

    async def keep_checking(self) -> None:
        """Ask the async stoppers and claim the shared budgets, for one ticket at a time."""
        while True:
            await self.budgets.settle()
            with self.lock:
                if ticket := next(iter(self._to_check), None):
                    self._resize(ticket)
                if ticket and (answer := self._decide(ticket, {})) != "admit":
                    self._end_check(ticket, answer)
                    continue
            await (self._check(ticket) if ticket else self._wait_to_check())

    async def _wait_to_check(self) -> None:
        """Other runs free a shared budget's room unannounced, so the line has to keep asking."""
        is_polling = bool(self.reservations.line and self.budgets.all)
        await self._check_alarm.wait(_ASK_AGAIN_SECONDS if is_polling else math.inf)
        with self.lock:
            if is_polling and not self._to_check:
                self._serve_line()

    async def _check(self, ticket: Ticket) -> None:
        releases, usage = self._releases, ticket.usage
        choose = (
            self.budgets.charged_for if ticket.only_spend_limits_apply else self.budgets.asked_for
        )
        budgets = choose(ticket.url)
        fired: Fired = {}
        claimed = False
        with ticket.answered.cancelling(), self.failing():
            fired = await self.stoppers.ask_async_live(self._shown(ticket))
            if refuser := await self.budgets.claim(budgets, usage):
                if not fired and await self._waited_for_other_runs(ticket, refuser, releases):
                    return
                fired[refuser] = self.ledger.state()
            claimed = refuser is None
        with self.lock:
            # A release may have made room meanwhile. Then the ticket is asked about again.
            if not fired or self._releases == releases:
                self._end_check(ticket, self._decide(ticket, fired))
            if claimed and not ticket.admitted:
                self.budgets.give_back(budgets, usage)

    async def _waited_for_other_runs(
        self, ticket: Ticket, budget: NamedStopper, releases: int
    ) -> bool:
        """False at once if one of this run's own reservations can end, as that is awaited first."""
        with self.lock:
            if ticket.answered.is_open or self._releases != releases:
                return False
            if ticket.reserves and self.reservations.join_line(ticket):
                return False
        self._is_waiting = True
        try:
            return bool(await resolve(budget, invoke(budget, "wait_for_room")))
        finally:
            self._is_waiting = False

    def _end_check(self, ticket: Ticket, answer: _Answer) -> None:
        if answer == "ask again":
            return
        was_in_line = ticket in self.reservations.line
        self._to_check.pop(ticket, None)
        self._apply(ticket, answer)
        if was_in_line and answer != "wait":
            self._serve_line()

    # The room that the limits leave.

    @property
    def waiting(self) -> int:
        """How many reservations are waiting for room."""
        with self.lock:
            for_other_runs = sum(each.reserves for each in self._to_check) * self._is_waiting
            return max(len(self.reservations.line), for_other_runs)

    def free_room(self) -> Remaining:
        """What the limits still allow, with reservations counted as used."""
        return self._room(self.reservations.outstanding)

    def whole_room(self) -> Remaining:
        """What the limits would allow if nothing were reserved."""
        return self._room(NOTHING)

    def would_refuse(self, usage: Usage) -> Fired:
        """What the sync live stoppers would say to this, once nothing else is reserved."""
        with self.lock:
            return self.stoppers.ask_live(self._just_before(usage, NOTHING))

    @contextmanager
    def on_room_wanted(self, give_way: Callable[[], object]) -> Iterator[None]:
        with self.lock:
            self._giving_way[give_way] = None
            if self.reservations.line:
                give_way()
        try:
            yield
        finally:
            with self.lock:
                del self._giving_way[give_way]

    def _room(self, reserved: Usage) -> Remaining:
        with self.lock:
            state = self.ledger.state(reserved)
            return remaining(self.policy, state, self.stoppers.ask_live(state))

    def _resize(self, ticket: Ticket) -> None:
        """Have a call ask for its share of the room."""
        if ticket.resize is None or not self.limited_spend:
            return
        with self.failing():
            state, elsewhere = self.ledger.state(), self.budgets.elsewhere(ticket.url)
            rooms = [_less(leaf.remaining(state), others) for leaf, others in elsewhere.items()]
            free = combine(min, [self._room(self.reservations.total), *rooms])
            others = max((each.evaluations for each in elsewhere.values()), default=0)
            callers = len(self._callers() | {ticket}) + others
            size = ticket.resize(free, callers, bool(elsewhere))
            ticket.usage = replace(size, evaluations=ticket.usage.evaluations)

    def _shrink(self, ticket: Ticket) -> bool:
        """Have a call ask for no more than the limits still allow. False if it cannot."""
        asked = ticket.usage
        if ticket.shrink is not None:
            with self.failing():
                smaller = ticket.shrink(self._room(self.reservations.total))
                if smaller is not None and smaller.tokens < asked.tokens:
                    ticket.usage = replace(smaller, evaluations=asked.evaluations)
                    ticket.resize = None
        return ticket.usage is not asked

    def _callers(self) -> set[Ticket]:
        tickets = (*self.reservations.calls, *self.reservations.line, *self._to_check)
        return {each for each in tickets if each.is_call}

    def _shown(self, ticket: Ticket) -> StopperState:
        return self._just_before(ticket.usage, self.reservations.total)

    def _just_before(self, usage: Usage, reserved: Usage) -> StopperState:
        """The state just before the last evaluation, token and cent of `usage` would be used.

        A limit fires once it is reached, so work that fits exactly has to be shown a little less.
        """
        ledger, evaluations = self.ledger, max(0, usage.evaluations - 1)
        if not (usage.tokens or usage.cost):
            return ledger.state(Usage(evaluations) if evaluations else NOTHING)
        spent = ledger.counters.settled.cost
        tokens = reserved.tokens + max(0, usage.tokens - 1)
        cost = max(reserved.cost, (spent + reserved.cost + usage.cost) * _JUST_UNDER - spent)
        return ledger.state(Usage(evaluations, tokens, cost))

    # Work in flight.

    @property
    def has_work_in_flight(self) -> bool:
        """Other than model calls."""
        with self.lock:
            calls = {ticket.work for ticket in self.reservations.calls}
            return not calls.issuperset(self.in_flight)

    def end_in_flight(self, work: object) -> None:
        with self.lock:
            self.in_flight.pop(work, None)
            if not self.in_flight and self.is_ending:
                self._drained.open()

    def drained(self) -> Latch:
        """For a run that is stopping. Opens when no work is in flight, or its grace is over."""
        with self.lock:
            if self._drained.is_open:
                self._drained = Latch()
            if not self.in_flight or self.phase >= Phase.CUT_OFF:
                self._drained.open()
            return self._drained

    def calls_settled(self) -> Latch:
        """For a run whose block has ended. No call starts, and this opens when none is left."""
        with self.lock:
            self._calls_settled = Latch()
            self._refuse_waiters()
            if not self.reservations.calls or self.phase >= Phase.CUT_OFF:
                self._calls_settled.open()
            return self._calls_settled

    def calls_in_flight(self, is_charged: Callable[[str | None], bool]) -> tuple[int, Usage]:
        ledger, spare = self.ledger, NOTHING
        calls = [ticket for ticket in self._callers() if is_charged(ticket.url)]
        for ticket in calls:
            if ticket.call_id is not None:
                lost = ledger.counters.open_call(ticket.call_id).lost(ledger.seconds())
                spare += replace(ticket.usage, evaluations=0) + -lost.usage
        return len(calls), spare

    # What the limits cannot see.

    def require(self, need: Need, problem: str) -> None:
        """Raise if a stopper needs what the loop has failed to give. House limits may just warn."""
        for leaf in self.policy.leaves:
            if need in leaf.needs:
                if leaf not in self.setup.lenient:
                    raise ConfigurationError(f"{leaf.name} needs {need}, but {problem}")
                self.warn_once(leaf, f"{leaf.name} needs {need}, but {problem}")

    def warn_of_unseen(self, spend: str, needs: frozenset[Need] = SPEND) -> None:
        """Tell, once for each stopper, of spend that its limit cannot see."""
        for leaf in self.policy.leaves:
            if leaf.needs & needs:
                topic = leaf if leaf in self.setup.lenient else (leaf, spend)
                self.warn_once(topic, f"{leaf.name} cannot see {spend}")

    def warn_of_unknown_cost(self) -> None:
        """For usage that no piece of work answers for, such as an observer's."""
        if self.ledger.counters.total_cost is None and not self.error:
            self.warn_of_unseen("usage that has no known cost", frozenset({"cost"}))

    def warn_once(self, topic: object, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            _log.warning("%s", message)


def _less(room: Remaining, reserved: Usage) -> Remaining:
    return Remaining(
        tokens=max(0, room.tokens - reserved.tokens), cost=max(0.0, room.cost - reserved.cost)
    )
