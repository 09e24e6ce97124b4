"""Decides whether a piece of paid work may start, and counts it in the same step."""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal

from .._calls import CallRecord
from .._concurrency.loop import Alarm, Latch
from .._errors import JournalError
from .._policy.leaf import NamedStopper, invoke, resolve
from .._policy.tree import combine, remaining, verdict
from .._protocol import NOTHING, Remaining, StopperState, Usage
from .active import ActiveRun, Phase
from .call_facts import sent_as_json
from .call_hooks import CallHooks
from .decision import Fired
from .reservations import Reservations, Ticket
from .rules import Rules
from .shared_budgets import ChargedElsewhere, SharedBudgets
from .shortfall import CANNOT_WAIT, shortfall
from .stoppers import POLL_SECONDS

_Answer = Literal["admit", "refuse", "wait", "ask again"]
_ASK_AGAIN_SECONDS = 0.25
_JUST_UNDER = 1 - 2e-9
"""Leaves room for a limit that allows a part in a billion for rounding, as `max_cost` does."""


class Admission:
    """No work starts unless the stoppers, shown all that is used and reserved, have just said no.

    Every ticket is answered by `_decide` and `_apply`, together, under the run's lock. Where there
    are async stoppers or shared budgets, it first queues for `keep_consulting`. A reservation that
    does not fit waits in line, and each release has the first in line asked about again. A model
    call is sized to its share of the room each time, and never passes a call that came before it.
    """

    def __init__(
        self,
        run: ActiveRun,
        enclosing: tuple[Admission, ...],
        hooks: CallHooks,
        rules: Rules,
        charged_elsewhere: ChargedElsewhere,
    ) -> None:
        self.run, self.hooks, self.rules = run, hooks, rules
        self.budgets: SharedBudgets = SharedBudgets(
            run, [each.budgets for each in enclosing], charged_elsewhere, self._calls_in_flight
        )
        self.in_flight: dict[object, int] = {}
        """Work and hooks that a stop gives their grace, each with its thread."""
        self.saw_usage = False
        self._reservations = Reservations()
        self._releases = 0
        self._to_consult: OrderedDict[Ticket, None] = OrderedDict()
        self._is_waiting = False
        """Whether the first of `_to_consult` is waiting for other runs to make room."""
        self._consult_alarm = Alarm(run.loop)
        self._drained = Latch()
        self._calls_settled: Latch | None = None
        self._call_ids = itertools.count()
        self._giving_way: dict[Callable[[], object], None] = {}
        run.on_phase = self._refuse_waiters

    @property
    def consults(self) -> bool:
        """Whether admission awaits async stoppers or shared budgets, on the run's event loop."""
        return bool(self.run.stoppers.async_live or self.budgets.all)

    @property
    def waiting(self) -> int:
        """How many reservations are waiting for room."""
        with self.run.lock:
            for_other_runs = sum(each.reserves for each in self._to_consult) * self._is_waiting
            return max(len(self._reservations.line), for_other_runs)

    @property
    def has_work_in_flight(self) -> bool:
        """Other than model calls."""
        with self.run.lock:
            calls = {ticket.work for ticket in self._reservations.calls}
            return not calls.issuperset(self.in_flight)

    def request(self, ticket: Ticket) -> None:
        """`ticket.answered` opens, now or later. Call `release` when the work ends or gives up."""
        with self.run.lock:
            is_open = self._must_ask(ticket) and not self._is_closed_to(ticket)
            if is_open and self._reservations.must_queue(ticket):
                self._reservations.join_line(ticket)
            elif is_open and self.consults:
                self._to_consult[ticket] = None
                self._consult_alarm.set()
            else:
                self._resize(ticket)
                while (answer := self._decide(ticket, {})) == "ask again":
                    pass
                self._apply(ticket, answer)

    def release(self, ticket: Ticket) -> None:
        """End admitted work, or withdraw a request."""
        with self.run.lock:
            if not ticket.answered.is_open:
                self._apply(ticket, "refuse")
            elif self._reservations.holds(ticket):
                self._unreserve(ticket)
            if ticket.reserves:
                self._serve_line()
            if self._calls_settled and not self._reservations.calls:
                self._calls_settled.open()
            self.end_in_flight(ticket.work)

    def open_call(self, ticket: Ticket, least: CallRecord, most: CallRecord) -> None:
        """Put on record what an admitted call counts as if nothing more is heard of it."""
        with self.run.lock:
            if self._reservations.holds(ticket):
                call_id = next(self._call_ids)
                self.run.ledger.write("sent", id=call_id, **sent_as_json(least, most))
                ticket.call_id = call_id
                self.budgets.note_calls_soon()

    def charge_call(
        self,
        record: CallRecord,
        ticket: Ticket | None,
        *,
        works: Iterable[object] = (),
        url: str | None = None,
        is_last: bool = True,
        tell: bool = True,
    ) -> Latch | None:
        """Gives what opens once the hooks have been told. A run that has ended is left as it is."""
        run = self.run
        with run.lock:
            if run.phase is Phase.ENDED:
                return None
            self.saw_usage = True
            call_id = None
            if ticket:
                call_id, ticket.call_id = ticket.call_id, None
            self.budgets.charge(url, record.usage, estimated=record.estimated)
            self._reservations.spend(works, record.usage)
            with run.failing():
                run.ledger.write_call(record, call_id, self._reservations.unspent)
            if ticket and self._reservations.holds(ticket):
                self._unreserve(ticket)  # At once, or a stopper would be shown it twice.
            run.wake(POLL_SECONDS)
            if not tell:
                return None
            is_counted = ticket is not None and is_last
            return self.hooks.tell(
                record,
                is_evaluation=bool(is_counted and ticket and ticket.asks_stoppers),
                is_iteration=is_counted and run.counts_calls_as == "iteration",
            )

    def lose_calls_in_flight(self) -> None:
        """For a run that is ending."""
        with self.run.lock:
            ledger = self.run.ledger
            for ticket in list(self._reservations.calls):
                if ticket.call_id is not None:
                    record = ledger.counters.open_call(ticket.call_id).lost(ledger.seconds())
                    self.charge_call(record, ticket, url=ticket.url)

    @contextmanager
    def on_room_wanted(self, give_way: Callable[[], object]) -> Iterator[None]:
        with self.run.lock:
            self._giving_way[give_way] = None
            if self._reservations.line:
                give_way()
        try:
            yield
        finally:
            with self.run.lock:
                del self._giving_way[give_way]

    def free_room(self) -> Remaining:
        """What the limits still allow, with reservations counted as used."""
        return self._room(self._reservations.outstanding)

    def whole_room(self) -> Remaining:
        """What the limits would allow if nothing were reserved."""
        return self._room(NOTHING)

    def end_in_flight(self, work: object) -> None:
        with self.run.lock:
            self.in_flight.pop(work, None)
            if not self.in_flight and self.run.is_ending:
                self._drained.open()

    def drained(self) -> Latch:
        """For a run that is stopping. Opens when no work is in flight, or its grace is over."""
        with self.run.lock:
            if self._drained.is_open:
                self._drained = Latch()
            if not self.in_flight or self.run.phase >= Phase.CUT_OFF:
                self._drained.open()
            return self._drained

    def calls_settled(self) -> Latch:
        """For a run whose block has ended. No call starts, and this opens when none is left."""
        with self.run.lock:
            self._calls_settled = Latch()
            self._refuse_waiters()
            if not self._reservations.calls or self.run.phase >= Phase.CUT_OFF:
                self._calls_settled.open()
            return self._calls_settled

    def count(self, evaluations: int) -> None:
        """For work that has been done without asking."""
        with self.run.lock:
            self.run.ledger.write("work", evaluations=evaluations)
            self.budgets.correct(self.budgets.asked_for(None), Usage(evaluations))
        self.run.wake(POLL_SECONDS)

    def charge(
        self,
        spent: Usage,
        *,
        works: Iterable[object] = (),
        priced: bool | None,
        estimated: bool = False,
    ) -> None:
        """For usage that is reported with no record of a call."""
        self.saw_usage = True
        if spent != NOTHING:
            self.budgets.warn_of_uncharged_usage()
        with self.run.lock, self.run.failing():
            self.budgets.charge(None, spent, estimated=estimated)
            self._reservations.spend(works, spent)
            self.run.ledger.write_usage(
                spent=spent, reserved=self._reservations.unspent, priced=priced, estimated=estimated
            )
        self.run.wake(POLL_SECONDS)

    def would_refuse(self, usage: Usage) -> Fired:
        """What the sync live stoppers would say to this, once nothing else is reserved."""
        with self.run.lock:
            return self.run.stoppers.ask_live(self._just_before(usage, NOTHING))

    def stop_short(self, fired: Fired, note: str) -> None:
        """Stop for what was asked for, but explain the stop by what was really used."""
        run = self.run
        with run.lock:
            run.poll()
            actual = run.ledger.state()
            shown = {leaf: actual if leaf.live else state for leaf, state in fired.items()}
            run.end(partial(run.decide, shown, note))

    async def keep_consulting(self) -> None:
        """Ask the async stoppers and claim the shared budgets, for one ticket at a time."""
        while True:
            await self.budgets.settle()
            with self.run.lock:
                if ticket := next(iter(self._to_consult), None):
                    self._resize(ticket)
                if ticket and (answer := self._decide(ticket, {})) != "admit":
                    self._end_consultation(ticket, answer)
                    continue
            await (self._consult(ticket) if ticket else self._wait_to_consult())

    async def _wait_to_consult(self) -> None:
        """Other runs free a shared budget's room unannounced, so the line has to keep asking."""
        is_polling = bool(self._reservations.line and self.budgets.all)
        await self._consult_alarm.wait(_ASK_AGAIN_SECONDS if is_polling else math.inf)
        with self.run.lock:
            if is_polling and not self._to_consult:
                self._serve_line()

    async def _consult(self, ticket: Ticket) -> None:
        run, releases, usage = self.run, self._releases, ticket.usage
        choose = self.budgets.charged_for if ticket.privileged else self.budgets.asked_for
        budgets = choose(ticket.url)
        fired: Fired = {}
        claimed = False
        with ticket.answered.cancelling(), run.failing():
            fired = await run.stoppers.ask_async_live(self._shown(ticket))
            if refuser := await self.budgets.claim(budgets, usage):
                if not fired and await self._waited_for_other_runs(ticket, refuser, releases):
                    return
                fired[refuser] = run.ledger.state()
            claimed = refuser is None
        with run.lock:
            # A release may have made room meanwhile. Then the ticket is asked about again.
            if not fired or self._releases == releases:
                self._end_consultation(ticket, self._decide(ticket, fired))
            if claimed and not ticket.admitted:
                self.budgets.give_back(budgets, usage)

    async def _waited_for_other_runs(
        self, ticket: Ticket, budget: NamedStopper, releases: int
    ) -> bool:
        """False at once if one of this run's own reservations can end, as that is awaited first."""
        with self.run.lock:
            if ticket.answered.is_open or self._releases != releases:
                return False
            if ticket.reserves and self._reservations.join_line(ticket):
                return False
        self._is_waiting = True
        try:
            return bool(await resolve(budget, invoke(budget, "wait_for_room")))
        finally:
            self._is_waiting = False

    def _end_consultation(self, ticket: Ticket, answer: _Answer) -> None:
        if answer == "ask again":
            return
        was_in_line = ticket in self._reservations.line
        self._to_consult.pop(ticket, None)
        self._apply(ticket, answer)
        if was_in_line and answer != "wait":
            self._serve_line()

    def _serve_line(self) -> None:
        line = self._reservations.line
        while line:
            self.request(first := next(iter(line)))
            if first in line:
                return

    def _refuse_waiters(self) -> None:
        for ticket in (*self._reservations.line, *self._to_consult):
            if self._is_closed_to(ticket):
                self._apply(ticket, "refuse")
        if self.run.phase >= Phase.CUT_OFF:
            self._drained.open()

    def _decide(self, ticket: Ticket, fired: Fired) -> _Answer:
        """`fired` is what the async stoppers and the shared budgets have said."""
        run = self.run
        with run.lock:
            if self._must_ask(ticket):
                fired = run.stoppers.ask_live(self._shown(ticket)) | fired
            if ticket.answered.is_open or self._is_closed_to(ticket):
                return "refuse"
            found = verdict(run.policy, fired) if fired else None
            if found is None or (ticket.privileged and not found.limits_spend):
                return "admit"
            if ticket.reserves and self._reservations.join_line(ticket):
                for give_way in list(self._giving_way):
                    give_way()
                return "wait"
            if found.limits_spend and self._shrink(ticket):
                return "ask again"
            self._stop_for(ticket, fired)
            return "refuse"

    def _room(self, reserved: Usage) -> Remaining:
        with self.run.lock:
            state = self.run.ledger.state(reserved)
            return remaining(self.run.policy, state, self.run.stoppers.ask_live(state))

    def _resize(self, ticket: Ticket) -> None:
        """Have a call ask for its share of the room."""
        if ticket.resize is None or not self.run.limited_spend:
            return
        with self.run.failing():
            state, elsewhere = self.run.ledger.state(), self.budgets.elsewhere(ticket.url)
            rooms = [_less(leaf.remaining(state), others) for leaf, others in elsewhere.items()]
            free = combine(min, [self._room(self._reservations.total), *rooms])
            others = max((each.evaluations for each in elsewhere.values()), default=0)
            callers = len(self._callers() | {ticket}) + others
            size = ticket.resize(free, callers, bool(elsewhere))
            ticket.usage = replace(size, evaluations=ticket.usage.evaluations)

    def _shrink(self, ticket: Ticket) -> bool:
        """Have a call ask for no more than the limits still allow. False if it cannot."""
        asked = ticket.usage
        if ticket.shrink is not None:
            with self.run.failing():
                smaller = ticket.shrink(self._room(self._reservations.total))
                if smaller is not None and smaller.tokens < asked.tokens:
                    ticket.usage = replace(smaller, evaluations=asked.evaluations)
                    ticket.resize = None
        return ticket.usage is not asked

    def _callers(self) -> set[Ticket]:
        tickets = (*self._reservations.calls, *self._reservations.line, *self._to_consult)
        return {each for each in tickets if each.is_call}

    def _calls_in_flight(self, is_charged: Callable[[str | None], bool]) -> tuple[int, Usage]:
        ledger, spare = self.run.ledger, NOTHING
        calls = [ticket for ticket in self._callers() if is_charged(ticket.url)]
        for ticket in calls:
            if ticket.call_id is not None:
                lost = ledger.counters.open_call(ticket.call_id).lost(ledger.seconds())
                spare += replace(ticket.usage, evaluations=0) + -lost.usage
        return len(calls), spare

    def _unreserve(self, ticket: Ticket) -> None:
        self._releases += 1
        self._reservations.release(ticket)
        reserved = replace(ticket.usage, evaluations=0)
        self.budgets.give_back(self.budgets.charged_for(ticket.url), reserved)
        with self.run.failing():
            if not ticket.is_call:
                self.run.ledger.write_usage(reserved=self._reservations.unspent)
            elif ticket.call_id is not None:
                call_id, ticket.call_id = ticket.call_id, None
                self.run.ledger.write("unsent", id=call_id)

    def _apply(self, ticket: Ticket, answer: _Answer) -> None:
        if answer == "wait" or ticket.answered.is_open:
            return
        self._to_consult.pop(ticket, None)
        if ticket.reserves:
            self._reservations.leave_line(ticket)
        if answer == "admit":
            try:
                self._count_in(ticket)
            except JournalError as error:
                self.run.fail(error)
        ticket.answered.open()

    def _count_in(self, ticket: Ticket) -> None:
        ledger, usage = self.run.ledger, ticket.usage
        if usage.evaluations or not ticket.nested:
            ledger.write("work", evaluations=usage.evaluations)
            self.run.wake(POLL_SECONDS)
        if ticket.reserves and not ticket.is_call:
            reserved = self._reservations.unspent + replace(usage, evaluations=0)
            ledger.write_usage(reserved=reserved, priced=True if usage.cost else None)
        if ticket.reserves:
            self._reservations.hold(ticket)
        if not ticket.nested:
            self.in_flight[ticket.work] = ticket.thread
        ticket.admitted = True

    def _stop_for(self, ticket: Ticket, fired: Fired) -> None:
        found = verdict(self.run.policy, fired)
        is_for_room = found is not None and found.limits_spend and ticket.reserves
        is_unreachable = found is not None and found.interrupts
        if (is_for_room or ticket.usage.evaluations > 1) and not is_unreachable:
            leaves, state = found.leaves if found else (), self.run.ledger.state()
            note = ""
            with self.run.failing():
                note = shortfall(ticket.usage, ticket.explain(), leaves, state)
            if ticket.blocked_thread is not None and self._reservations.calls:
                note += CANNOT_WAIT
            self.stop_short(fired, note)
        else:
            self.run.decide(fired)

    def _must_ask(self, ticket: Ticket) -> bool:
        return not ticket.privileged or bool(self.run.limited_spend)

    def _is_closed_to(self, ticket: Ticket) -> bool:
        if ticket.is_call and self._calls_settled is not None:
            return True
        if ticket.privileged and self.run.error is None:
            return self.run.phase >= Phase.CUT_OFF
        return self.run.is_ending

    def _shown(self, ticket: Ticket) -> StopperState:
        return self._just_before(ticket.usage, self._reservations.total)

    def _just_before(self, usage: Usage, reserved: Usage) -> StopperState:
        """The state just before the last evaluation, token and cent of `usage` would be used.

        A limit fires once it is reached, so work that fits exactly has to be shown a little less.
        """
        ledger, evaluations = self.run.ledger, max(0, usage.evaluations - 1)
        if not (usage.tokens or usage.cost):
            return ledger.state(Usage(evaluations) if evaluations else NOTHING)
        spent = ledger.counters.settled.cost
        tokens = reserved.tokens + max(0, usage.tokens - 1)
        cost = max(reserved.cost, (spent + reserved.cost + usage.cost) * _JUST_UNDER - spent)
        return ledger.state(Usage(evaluations, tokens, cost))


def _less(room: Remaining, reserved: Usage) -> Remaining:
    return Remaining(
        tokens=max(0, room.tokens - reserved.tokens), cost=max(0.0, room.cost - reserved.cost)
    )
