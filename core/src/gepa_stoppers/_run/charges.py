"""Puts what work has used into one run's totals, its journal and its shared budgets."""

from __future__ import annotations

from collections.abc import Iterable

from .._calls import CallRecord
from .._concurrency.loop import Latch
from .._protocol import NOTHING, Usage
from .counters import sent_as_json
from .reservations import Ticket
from .state import Phase, RunState
from .stoppers import POLL_SECONDS


def open_call(run: RunState, ticket: Ticket, least: CallRecord, most: CallRecord) -> None:
    """Put on record what an admitted call counts as if nothing more is heard of it."""
    with run.lock:
        if run.reservations.holds(ticket):
            call_id = next(run.ledger.call_ids)
            run.ledger.write("sent", id=call_id, **sent_as_json(least, most))
            ticket.call_id = call_id
            run.budgets.note_calls_soon()


def charge_call(
    run: RunState,
    record: CallRecord,
    ticket: Ticket | None,
    *,
    works: Iterable[object] = (),
    url: str | None = None,
    is_last: bool = True,
    tell: bool = True,
) -> Latch | None:
    """Gives what opens once the hooks have been told. A run that has ended is left as it is."""
    with run.lock:
        if run.phase is Phase.ENDED:
            return None
        run.saw_usage = True
        call_id = None
        if ticket:
            call_id, ticket.call_id = ticket.call_id, None
        run.budgets.charge(url, record.usage, estimated=record.estimated)
        run.reservations.spend(works, record.usage)
        with run.failing():
            run.ledger.write_call(record, call_id, run.reservations.unspent)
        if ticket and run.reservations.holds(ticket):
            run.unreserve(ticket)  # At once, or a stopper would be shown it twice.
        run.wake(POLL_SECONDS)
        if not tell:
            return None
        is_counted = ticket is not None and is_last
        return run.hooks.tell(
            record,
            is_evaluation=bool(is_counted and ticket and ticket.asks_stoppers),
            is_iteration=is_counted and run.setup.counts_calls_as == "iteration",
        )


def lose_calls_in_flight(run: RunState) -> None:
    """For a run that is ending."""
    with run.lock:
        ledger = run.ledger
        for ticket in list(run.reservations.calls):
            if ticket.call_id is not None:
                record = ledger.counters.open_call(ticket.call_id).lost(ledger.seconds())
                charge_call(run, record, ticket, url=ticket.url)


def count(run: RunState, evaluations: int) -> None:
    """For work that has been done without asking."""
    with run.lock:
        run.ledger.write("work", evaluations=evaluations)
        run.budgets.correct(run.budgets.asked_for(None), Usage(evaluations))
    run.wake(POLL_SECONDS)


def charge(
    run: RunState,
    spent: Usage,
    *,
    works: Iterable[object] = (),
    priced: bool | None,
    estimated: bool = False,
) -> None:
    """For usage that is reported with no record of a call."""
    run.saw_usage = True
    if spent != NOTHING:
        run.budgets.warn_of_uncharged_usage()
    with run.lock, run.failing():
        run.budgets.charge(None, spent, estimated=estimated)
        run.reservations.spend(works, spent)
        run.ledger.write_usage(
            spent=spent, reserved=run.reservations.unspent, priced=priced, estimated=estimated
        )
    run.wake(POLL_SECONDS)
