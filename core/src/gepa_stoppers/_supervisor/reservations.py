"""The tokens and dollars that work in flight has reserved, and the line of those who wait."""

from __future__ import annotations

from collections import Counter, OrderedDict
from dataclasses import dataclass, field

from .._concurrency.loop import Latch
from .._protocol import NOTHING, Usage


@dataclass(eq=False, slots=True)
class Ticket:
    """One piece of work's request to one run."""

    work: object
    usage: Usage
    enclosing: tuple[object, ...]
    """The work that this is a part of."""
    nested: bool
    """Whether this run has already admitted some of `enclosing`."""
    privileged: bool
    """Whether only token and cost limits may refuse it."""
    reserves: bool
    thread: int
    blocks_thread: bool
    """Whether nothing else runs in its thread while it waits."""
    admitted: bool = False
    answered: Latch = field(default_factory=Latch)


class Reservations:
    """Knows whether waiting is of any use, so that the line can never deadlock.

    A holder cannot end while a call inside it waits in line, or while a waiter blocks its thread.
    Such waiters go to the front. The others are served in the order that they came.
    """

    def __init__(self) -> None:
        self.total = NOTHING
        self.line: OrderedDict[Ticket, None] = OrderedDict()
        self._holders: dict[object, Ticket] = {}
        self._held_up: Counter[object] = Counter()

    def hold(self, ticket: Ticket) -> None:
        self._holders[ticket.work] = ticket
        self.total += Usage(0, ticket.usage.tokens, ticket.usage.cost)

    def release(self, ticket: Ticket) -> None:
        del self._holders[ticket.work]
        tokens, cost = self.total.tokens - ticket.usage.tokens, self.total.cost - ticket.usage.cost
        # Rounding errors must not add up, or leave a reservation that nobody holds.
        self.total = Usage(0, tokens, max(0.0, cost)) if self._holders else NOTHING

    def join_line(self, ticket: Ticket) -> bool:
        """Keep the ticket in line, if some holder can end meanwhile. False if none can."""
        if ticket not in self.line:
            self.line[ticket] = None
            self._held_up.update(_held_up_by(ticket))
            if ticket.blocks_thread or any(work in self._holders for work in ticket.enclosing):
                self.line.move_to_end(ticket, last=False)
        return any(
            holder.work not in self._held_up and holder.thread not in self._held_up
            for holder in self._holders.values()
        )

    def leave_line(self, ticket: Ticket) -> None:
        if ticket in self.line:
            del self.line[ticket]
            for each in _held_up_by(ticket):
                self._held_up[each] -= 1
                if not self._held_up[each]:
                    del self._held_up[each]


def _held_up_by(ticket: Ticket) -> tuple[object, ...]:
    return (*ticket.enclosing, ticket.thread) if ticket.blocks_thread else ticket.enclosing
