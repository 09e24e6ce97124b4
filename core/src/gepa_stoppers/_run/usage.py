"""How code that has no handle on a run charges it, and reserves against it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from .._calls import CallRecord
from .context import NOWHERE, Collector, RunContext, current, enclosing_context, inside
from .model_call import ModelCall
from .unseen import warn_if_unseen
from .work import Work, checked_usage


def report_usage(*, tokens: int | None = None, cost: float | None = None) -> None:
    """Charge tokens and US dollars to the current run and those around it.

    Outside a run this does nothing, and a thread that you start is outside unless it is given the
    context, as by `asyncio.to_thread`. A cost that is not finite makes the total unknown.
    """
    tokens, cost = checked_usage(tokens, cost)
    if tokens is not None or cost is not None:
        current.get().charge(tokens, cost)
    if tokens or cost:
        warn_if_unseen(current.get())


class CollectedUsage(NamedTuple):
    """What work used in another process. It can be pickled."""

    tokens: int | None
    cost: float | None
    calls: list[CallRecord]

    def report(self) -> None:
        """In the run's own process, inside the piece of work that it belongs to."""
        current.get().works[-1].elsewhere = True
        report_usage(tokens=self.tokens, cost=self.cost)
        for call in self.calls:
            ModelCall().note(call)


@contextmanager
def collecting_usage() -> Iterator[Callable[[], CollectedUsage]]:
    """In a worker process, whose run is in another. Gives a way to get what the block has used."""
    collector = Collector()
    with inside(RunContext(works=(collector,))):
        yield lambda: CollectedUsage(collector.tokens, collector.cost, collector.calls)


def reserve(*, tokens: int | None = None, cost: float | None = None) -> Work | nullcontext[None]:
    """Reserve a call's worst case against the current run and those around it.

    This is `run.work(evaluations=0, ...)`, under `with` or `async with`. Outside a run it does
    nothing.
    """
    present = enclosing_context()
    work = Work(present.runs, 0, tokens, cost, closing=False)
    if tokens or cost:
        warn_if_unseen(present)
    return nullcontext() if present == NOWHERE else work
