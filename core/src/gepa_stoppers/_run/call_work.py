"""One sending of a model call: its reservation in each run, and the record that replaces it."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, Self

from .._calls import CallRecord
from .._concurrency.loop import Latch
from .._errors import JournalError
from .._policy.tree import combine
from .._protocol import Remaining, Usage
from . import charges
from .context import RunContext, Stopped, current
from .counters import OpenCall
from .payer import Payer
from .reservations import Ticket
from .state import RunState
from .unseen import warn_if_unseen
from .work import Work

_UNWINDING_SECONDS = 5.0


Size = tuple[int, float | None]
"""Tokens and US dollars. The dollars are None if the price is not known."""
Shrink = Callable[[Remaining], Size | None]


@dataclass(frozen=True)
class Room:
    """What one run has for a call at this moment."""

    free: Remaining = field(default_factory=Remaining)
    """What is neither spent nor reserved."""
    callers: int = 1
    """The calls that are in flight or waiting, this one included."""
    is_shared: bool = False
    """Whether other runs draw on it too."""
    ceiling: Remaining = field(default_factory=Remaining)
    """The most that the call's other runs could allow it."""


class Demand(Protocol):
    """The last size that it gave is the one that is reserved."""

    def size(self, room: Room) -> Size:
        """What to ask for. If that does not fit, the call waits, and is asked again."""

    def shrink(self, room: Remaining) -> Size | None:
        """For a call that has all the room: a smaller size that fits, or None to stop the run."""

    def if_lost(self) -> tuple[CallRecord, CallRecord]:
        """The least and the most that the call counts as if its cost is never learned."""

    def explain(self) -> str:
        """What takes up its size, for a run that it stops."""


class FixedDemand:
    """The same size in any room. If it is lost, it counts as all of that."""

    def __init__(self, tokens: int | None, cost: float | None, shrink: Shrink | None) -> None:
        self._size: Size = tokens or 0, cost if tokens or cost is not None else 0.0
        self._shrink = shrink

    def size(self, room: Room) -> Size:
        return self._size

    def shrink(self, room: Remaining) -> Size | None:
        smaller = self._shrink(room) if self._shrink else None
        if smaller is None or smaller[0] >= self._size[0]:
            return None
        self._size = smaller
        return smaller

    def if_lost(self) -> tuple[CallRecord, CallRecord]:
        record = CallRecord(input_tokens=self._size[0], cost=self._size[1])
        return record, record

    def explain(self) -> str:
        return ""


Told = dict[RunState, Latch]
"""For each run, what opens once its hooks and stoppers have heard of a call."""


def charge_call(
    payer: RunContext,
    record: CallRecord,
    url: str | None,
    tickets: Mapping[RunState, Ticket] | None = None,
    *,
    is_last: bool = True,
) -> Told:
    """Add a call to the totals of its work and of its runs."""
    for work in payer.works:
        work.add_call(record)
    told = {
        run: charges.charge_call(
            run,
            record,
            (tickets or {}).get(run),
            works=payer.works,
            url=url,
            is_last=is_last,
            tell=not payer.is_in_a_call_hook,
        )
        for run in payer.runs
    }
    return {run: latch for run, latch in told.items() if latch}


class CallWork(Work):
    """It ends by itself, whatever its caller does meanwhile, so it is always worth waiting for.

    However it ends, it leaves one record, unless it is withdrawn.
    """

    def __init__(
        self,
        payer: Payer,
        demand: Demand,
        evaluations: int | None,
        *,
        closing: bool,
        is_repeat: bool,
        url: str | None,
        labels: Mapping[str, str],
        caller: int | None,
    ) -> None:
        super().__init__(payer.context.runs, evaluations or 0, None, None, closing)
        self._payer, self._demand, self._url, self._labels = payer, demand, url, labels
        self._follows_the_run = evaluations is None
        self._is_repeat = is_repeat
        self._blocked_caller = caller
        self._size = demand.size(Room())
        self._charged: CallRecord | None = None
        self.told: Told = {}
        self._once = threading.Lock()
        """Taken by whoever settles or withdraws it."""

    @property
    def is_open(self) -> bool:
        return self.has_begun and not self._once.locked()

    async def __aenter__(self) -> Self:
        return await super().__aenter__() if self._blocked_caller is None else self.__enter__()

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._blocked_caller is None:
            await super().__aexit__(_, error, __)
        else:
            self.__exit__(_, error, __)

    def lost(self) -> CallRecord:
        return self._sent.lost(time.monotonic())

    def add(self, tokens: int, cost: float | None, model: str) -> None:
        """For a client that knows only a total, and may give it in parts."""
        so_far = self._charged or replace(self._sent.least, input_tokens=0, cost=0.0)
        self._charged = replace(
            so_far,
            model=model or so_far.model,
            seconds=time.monotonic() - self._sent.sent_at,
            input_tokens=so_far.input_tokens + tokens,
            cost=None if cost is None or so_far.cost is None else so_far.cost + cost,
        )

    def settle(self, record: CallRecord, *, is_last: bool = True) -> None:
        if self._once.acquire(blocking=False):
            record = replace(record, labels=self._labels)
            payer, tickets = self._payer.context, self._tickets.copy()
            self.told = charge_call(payer, record, self._url, tickets, is_last=is_last)
            self._release()
            if record.tokens:
                warn_if_unseen(payer)

    def withdraw(self) -> None:
        if self._once.acquire(blocking=False):
            self._release()

    def _origin(self) -> tuple[RunContext, int]:
        return self._payer.context, self._blocked_caller or threading.get_ident()

    def _begin(self, *, blocking: bool) -> Generator[Latch, None, None]:
        if isinstance(self._demand, FixedDemand) and self._size[1] is None:
            for run in reversed(self.runs):
                run.require("cost", "this call has no known price")
        yield from super()._begin(blocking=blocking)
        least, most = (replace(each, labels=self._labels) for each in self._demand.if_lost())
        self._sent = OpenCall(least, most, time.monotonic())
        for run, ticket in self._tickets.copy().items():
            try:
                charges.open_call(run, ticket, least, most)
            except JournalError as error:  # A call that could not be recorded is not sent.
                current.set(self._before)
                self.withdraw()
                run.fail(error)
                raise Stopped(run) from None

    def _ticket(self, run: RunState, blocking: bool) -> Ticket:
        ticket = super()._ticket(run, blocking)
        evaluations, unit = ticket.usage.evaluations, run.setup.counts_calls_as
        is_bare = run is self.runs[-1] and not ticket.nested
        if self._follows_the_run and is_bare and unit == "evaluation":
            evaluations = 1
        if unit == "iteration" and not self._payer.context.is_in_a_call_hook:
            evaluations = 1
        if self._is_repeat:
            evaluations = 0
        is_closing = self._closing and run is self.runs[-1]
        return replace(
            ticket,
            usage=replace(_usage(self._size), evaluations=evaluations),
            only_spend_limits_apply=self._is_repeat
            or is_closing
            or (ticket.nested and not evaluations),
            reserves=True,
            url=self._url,
            is_call=True,
            asks_stoppers=is_bare and self._follows_the_run and unit is not None,
            has_no_context=self._payer.has_no_context,
            resize=partial(self._resize, self._ceiling(run)),
            shrink=self._shrink,
            explain=self._demand.explain,
        )

    def _ceiling(self, run: RunState) -> Remaining:
        """What the runs before this one have reserved, and what those after it could."""
        amounts = [Remaining()]
        for other in self.runs:
            if other is not run and other.limited_spend:
                if ticket := self._tickets.get(other):
                    tokens, cost = ticket.usage.tokens, self._size[1]
                    amounts.append(
                        Remaining(tokens=tokens, cost=math.inf if cost is None else cost)
                    )
                else:
                    amounts.append(other.whole_room())
        return combine(min, amounts)

    def _resize(self, ceiling: Remaining, free: Remaining, callers: int, is_shared: bool) -> Usage:
        self._size = self._demand.size(Room(free, callers, is_shared, ceiling))
        return _usage(self._size)

    def _shrink(self, room: Remaining) -> Usage | None:
        if (smaller := self._demand.shrink(room)) is None:
            return None
        self._size = smaller
        return _usage(smaller)

    def _is_nested_in(self, run: RunState) -> bool:
        return self._payer.is_in_work_of(run)

    def _settle(self, error: BaseException | None) -> None:
        if current.get() is self.inside:  # As in `context.setting`.
            current.set(self._before)
        if self.is_open:
            self.settle(self._charged or self.lost())
        self.completed = error is None

    def _leave(self, error: BaseException | None, *, blocking: bool) -> Iterator[Latch]:
        try:
            yield from super()._leave(error, blocking=blocking)
        except Stopped:
            # The program knows nothing of `Stopped`. If that only ends a worker, the block may be
            # left waiting for it, under a budget whose grace has no end.
            refuser = self.refused_by
            if self._follows_the_run and refuser and not self._is_nested_in(refuser):
                refuser.cut_off_within(_UNWINDING_SECONDS)
            raise


def _usage(size: Size) -> Usage:
    return Usage(0, size[0], size[1] or 0.0)
