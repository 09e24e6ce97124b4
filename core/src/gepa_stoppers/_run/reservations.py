"""The tokens and dollars that work in flight has reserved, and the line of those who wait."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from .._concurrency.loop import Latch
from .._protocol import NOTHING, Remaining, Usage

_ALL_BUT_CALLS = object()


@dataclass(eq=False, slots=True)
class Ticket:
    """One piece of work's request to one run."""

    work: object
    usage: Usage
    enclosing: tuple[object, ...]
    """The work that this is a part of."""
    nested: bool
    """Whether this run has already admitted some of `enclosing`."""
    only_spend_limits_apply: bool
    """True of closing work, and of a part of work that has been admitted."""
    reserves: bool
    thread: int
    """Where the work runs."""
    blocked_thread: int | None
    """The thread in which nothing else runs while this waits."""
    is_call: bool = False
    """Whether it is one model call, which holds no other work. Only calls use the fields below."""
    url: str | None = None
    asks_stoppers: bool = False
    """Whether the boundary stoppers are asked after it."""
    has_no_context: bool = False
    """Whether `enclosing` is unknown, so that any work but a call may be waiting for it."""
    resize: Callable[[Remaining, int, bool], Usage] | None = None
    """Takes the free room, the number of callers, and whether other runs draw on the room too."""
    shrink: Callable[[Remaining], Usage | None] | None = None
    explain: Callable[[], str] = str
    call_id: int | None = None
    """In the journal, from when it is sent until it is charged."""
    admitted: bool = False
    answered: Latch = field(default_factory=Latch)


class Reservations:
    """Knows whether waiting is of any use, so that the line can never deadlock.

    A holder cannot end while a call inside it waits in line, or while a waiter blocks its thread.
    Such waiters go to the front. The others are served in the order that they came.
    """

    def __init__(self) -> None:
        self.total = NOTHING
        self.unspent = NOTHING
        """What holders other than calls have reserved, and not yet reported as used. After a kill,
        that is what counts beside their reports."""
        self.calls: dict[Ticket, None] = {}
        """The calls among the holders."""
        self._unspent: dict[object, Usage] = {}
        self.line: OrderedDict[Ticket, None] = OrderedDict()
        self._holders: dict[object, Ticket] = {}
        self._held_up: Counter[object] = Counter()

    def hold(self, ticket: Ticket) -> None:
        self._holders[ticket.work] = ticket
        reserved = Usage(0, ticket.usage.tokens, ticket.usage.cost)
        self.total += reserved
        if ticket.is_call:
            self.calls[ticket] = None
        else:
            self._unspent[ticket.work] = reserved
            self.unspent += reserved

    def spend(self, works: Iterable[object], spent: Usage) -> None:
        for work in filter(self._unspent.__contains__, works):
            before = self._unspent[work]
            self._unspent[work] = after = _less(before, spent)
            self.unspent = _less(self.unspent + after, before)

    def release(self, ticket: Ticket) -> None:
        del self._holders[ticket.work]
        self.total = _less(self.total, ticket.usage)
        self.unspent = _less(self.unspent, self._unspent.pop(ticket.work, NOTHING))
        self.calls.pop(ticket, None)
        if not self._holders:  # Rounding errors must not leave a reservation that nobody holds.
            self.total = self.unspent = NOTHING

    @property
    def outstanding(self) -> Usage:
        """All that is reserved, less what has been reported of it."""
        return sum(
            (Usage(0, each.usage.tokens, each.usage.cost) for each in self.calls), self.unspent
        )

    def holds(self, ticket: Ticket) -> bool:
        return ticket.work in self._holders

    def must_queue(self, ticket: Ticket) -> bool:
        """Whether this is a call that came after others who are still waiting."""
        is_behind = ticket.is_call and self.line and ticket not in self.line
        return bool(is_behind) and not self._goes_first(ticket)

    def join_line(self, ticket: Ticket) -> bool:
        """Keep the ticket in line, if some holder can end meanwhile. False if none can."""
        if ticket not in self.line:
            goes_first = self._goes_first(ticket)
            self.line[ticket] = None
            self._held_up.update(_held_up_by(ticket))
            if goes_first:
                self.line.move_to_end(ticket, last=False)
        return any(map(self._can_end, self._holders.values()))

    def leave_line(self, ticket: Ticket) -> None:
        if ticket in self.line:
            del self.line[ticket]
            for each in _held_up_by(ticket):
                self._held_up[each] -= 1
                if not self._held_up[each]:
                    del self._held_up[each]

    def _goes_first(self, ticket: Ticket) -> bool:
        if ticket.has_no_context and len(self._holders) > len(self.calls):
            return True
        threads = (each.thread for each in (*self._holders.values(), *self.line))
        is_blocking_one = ticket.blocked_thread is not None and ticket.blocked_thread in threads
        return is_blocking_one or any(work in self._holders for work in ticket.enclosing)

    def _can_end(self, holder: Ticket) -> bool:
        held_up = self._held_up
        if _ALL_BUT_CALLS in held_up and not holder.is_call:
            return False
        return holder.work not in held_up and holder.thread not in held_up


def _less(usage: Usage, part: Usage) -> Usage:
    return Usage(0, max(0, usage.tokens - part.tokens), max(0.0, usage.cost - part.cost))


def _held_up_by(ticket: Ticket) -> tuple[object, ...]:
    works = (_ALL_BUT_CALLS,) if ticket.has_no_context else ticket.enclosing
    return (*works, ticket.blocked_thread) if ticket.blocked_thread else works
