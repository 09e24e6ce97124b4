"""Decides whether a piece of paid work may start, and counts it in the same step."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Literal

import anyio

from .._policy.tree import NamedStopper, verdict
from .._protocol import SPEND, StopperState, Usage
from .._results import Result
from .claims import Claims
from .ledger import NOTHING, Ledger, is_known
from .loop import HomeLoop, until
from .referee import Fired, Referee

_Answer = Literal["admit", "refuse", "wait"]


@dataclass(slots=True)
class Ticket:
    """One piece of work's request to one run."""

    work: object
    usage: Usage
    enclosing: tuple[object, ...] = ()
    """The work that this is a part of."""
    nested: bool = False
    """Whether this run has already admitted some of `enclosing`."""
    privileged: bool = False
    """Whether only token and cost limits may refuse it."""

    @property
    def reserves(self) -> bool:
        return bool(self.usage.tokens or self.usage.cost)

    @property
    def looks_ahead(self) -> bool:
        """Whether stoppers are shown more than has really been used."""
        return self.reserves or self.usage.evaluations > 1


class Gate:
    def __init__(self, referee: Referee, ledger: Ledger, loop: HomeLoop) -> None:
        self.referee = referee
        self.ledger = ledger
        self.loop = loop
        self.claims = Claims(referee)
        self.in_flight: set[object] = set()
        self.result: Result | None = None
        self.limited_spend = referee.policy.needs & SPEND
        self._waiting: dict[object, Ticket] = {}
        self._releases = 0
        self._turn = anyio.Lock()

    def enlist(self, leaf: NamedStopper) -> None:
        """Begin asking a stopper that has been set up."""
        self.referee.enlist(leaf)
        self.claims.enlist(leaf)

    @property
    def _consults(self) -> bool:
        return bool(self.referee.awaited or self.claims.budgets)

    @property
    def admits_in_any_thread(self) -> bool:
        return self.referee.reentrant and not self._consults

    def admit_at_once(self, ticket: Ticket) -> bool:
        """Admit a plain ticket, if that takes no event loop. Otherwise `admit` has to decide."""
        referee, ledger, loop = self.referee, self.ledger, self.loop
        if self._consults or not (loop.is_current or (referee.reentrant and not loop.is_paused)):
            return False
        with ledger.lock:
            referee.poll()
            if referee.stopped:
                return False
            ledger.begin(ticket.usage.evaluations)
            self.in_flight.add(ticket.work)
        return True

    async def admit(self, ticket: Ticket) -> bool:
        while True:
            releases = self._releases
            if self._closed_to(ticket):
                return False
            if self._consults and self._must_ask(ticket):
                answer = await self.loop.run(partial(self._consult, ticket))
            else:
                answer = self._enter(ticket, {})
            if answer != "wait":
                return answer == "admit"
            await self._wait_for_release(ticket, releases)

    def release(self, ticket: Ticket) -> None:
        self.in_flight.discard(ticket.work)
        if ticket.reserves:
            unclaimed = Usage(0, -ticket.usage.tokens, -ticket.usage.cost)
            self.claims.correct(self.claims.spend_budgets, unclaimed)
            with self.ledger.lock, self.referee.failing():
                self._releases += 1
                self.ledger.release(ticket.work)

    def charge(self, tokens: int | None, cost: float | None) -> None:
        known = cost if is_known(cost) else None
        self.claims.correct(self.claims.spend_budgets, Usage(0, tokens or 0, known or 0.0))
        with self.referee.failing():
            self.ledger.charge(tokens, known)
            if known is None and cost is not None:
                self.ledger.mark_unpriced()

    async def drain(self) -> None:
        """Let the work in flight have its grace."""
        await until(lambda: not self.in_flight or self.referee.cut.pulled)

    async def _consult(self, ticket: Ticket) -> _Answer:
        """Hear the async stoppers and claim the shared budgets, for one ticket at a time."""
        referee = self.referee
        budgets = self.claims.spend_budgets if ticket.privileged else self.claims.budgets
        with (referee.cut if ticket.privileged else referee.stopping).guard(), referee.failing():
            async with self._turn:
                answer = self._decide(ticket, {})
                heard: Fired = {}
                if answer == "admit" and referee.awaited:
                    heard = await referee.ask_awaited(self._shown(ticket))
                    answer = self._decide(ticket, heard)
                if answer != "admit":
                    return answer
                if refuser := await self.claims.claim(budgets, ticket.usage):
                    return self._decide(ticket, {refuser: self.ledger.state()})
                answer = self._enter(ticket, heard)
                if answer != "admit":
                    self.claims.correct(budgets, -ticket.usage)
                return answer
        return "refuse"

    def _enter(self, ticket: Ticket, heard: Fired) -> _Answer:
        with self.ledger.lock:
            answer = self._decide(ticket, heard)
            if answer == "admit":
                if ticket.usage.evaluations or not ticket.nested:
                    self.ledger.begin(ticket.usage.evaluations)
                if ticket.reserves:
                    self.ledger.reserve(ticket.work, ticket.usage)
                if not ticket.nested:
                    self.in_flight.add(ticket.work)
            return answer

    def _decide(self, ticket: Ticket, heard: Fired) -> _Answer:
        with self.ledger.lock:
            fired = self.referee.ask_inline(self._shown(ticket)) if self._must_ask(ticket) else {}
            if self._closed_to(ticket):
                return "refuse"
            fired.update(heard)
            found = verdict(self.referee.policy, fired) if fired else None
            if found is None or (ticket.privileged and not found.limits_spend):
                return "admit"
            if not ticket.looks_ahead:
                self.referee.rule(fired)
            elif ticket.reserves and self._reservations_will_settle(ticket):
                return "wait"
            else:
                self._stop_short(fired, ticket.usage)
            return "refuse"

    def _stop_short(self, fired: Fired, asked: Usage) -> None:
        """Stop for what was asked for, but explain the stop by what was really used."""
        self.referee.poll()
        actual = self.ledger.state()
        self.referee.rule(
            {leaf: actual if leaf.live else state for leaf, state in fired.items()},
            note=f", and the next call might not fit ({_most(asked)})",
        )

    def _must_ask(self, ticket: Ticket) -> bool:
        return not ticket.privileged or bool(self.limited_spend)

    def _closed_to(self, ticket: Ticket) -> bool:
        referee = self.referee
        return referee.stopped and (
            not ticket.privileged or referee.error is not None or referee.cut.pulled
        )

    def _shown(self, ticket: Ticket) -> StopperState:
        """The state with every reservation added, as the ticket's last evaluation would start."""
        if not ticket.looks_ahead:
            return self.ledger.state()
        usage = ticket.usage
        reserved = self.ledger.reserved() if ticket.reserves else NOTHING
        own = Usage(max(0, usage.evaluations - 1), usage.tokens, usage.cost)
        return self.ledger.state(reserved + own)

    def _reservations_will_settle(self, ticket: Ticket) -> bool:
        """Work that encloses a waiting call cannot end before that call does."""
        with self.ledger.lock:
            stuck = {work for each in (ticket, *self._waiting.values()) for work in each.enclosing}
            return not stuck.issuperset(self.ledger.reservations)

    async def _wait_for_release(self, ticket: Ticket, seen: int) -> None:
        with self.ledger.lock:
            self._waiting[ticket.work] = ticket
        try:
            await until(
                lambda: (
                    self._releases != seen
                    or self._closed_to(ticket)
                    or not self._reservations_will_settle(ticket)
                )
            )
        finally:
            with self.ledger.lock:
                del self._waiting[ticket.work]


def _most(usage: Usage) -> str:
    amounts = {
        f"{usage.evaluations:,} evaluations": usage.evaluations > 1,
        f"{usage.tokens:,} tokens": usage.tokens,
        f"${usage.cost:,.6f}".rstrip("0").rstrip("."): usage.cost,
    }
    return f"up to {' and '.join(text for text, asked in amounts.items() if asked)}"
