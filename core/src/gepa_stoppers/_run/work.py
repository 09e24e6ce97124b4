"""One piece of paid work, from its admission by every enclosing run to its settlement."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, Self

from .._concurrency.loop import Latch
from .._errors import ConfigurationError
from .._policy.files import ways_to_count_calls
from .._protocol import Usage
from . import charges
from .context import RunContext, Stopped, WorkUsage, blocking_error, current, runs_left_by
from .payer import calls_are_counted
from .reservations import Ticket
from .state import RunState


class Work(WorkUsage):
    """The block is entered only if every run around it admits it, and then each is released once.

    `_begin` and `_leave` yield whatever has to be waited for, so that `with` and `async with`
    take the same steps.
    """

    def __init__(
        self,
        runs: tuple[RunState, ...],
        evaluations: int,
        tokens: int | None,
        cost: float | None,
        closing: bool,
    ) -> None:
        self.runs = runs
        self._evaluations = checked_count("evaluations", evaluations)
        self._reserved_tokens, cost = checked_usage(tokens, cost)
        self._reserved_cost = cost if _is_known(cost) else None
        self._closing = closing
        self._tickets: dict[RunState, Ticket] = {}
        self.has_begun = False

    async def __aenter__(self) -> Self:
        with closing(self._begin(blocking=False)) as steps:
            for latch in steps:
                await latch.wait()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._settle(error)
        if error is not None or self.refused_by:
            for latch in self._leave(error, blocking=False):
                await latch.wait()

    def __enter__(self) -> Self:
        with closing(self._begin(blocking=True)) as steps:
            for latch in steps:
                latch.block()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._settle(error)
        for latch in self._leave(error, blocking=True):
            latch.block()

    @property
    def final_usage(self) -> Usage:
        """What it will count as, if it ends now."""
        tokens = self._reserved_tokens if self.tokens is None else self.tokens
        cost = self.cost if _is_known(self.cost) else self._reserved_cost
        return Usage(self._evaluations, tokens or 0, cost or 0.0)

    def _origin(self) -> tuple[RunContext, int]:
        """What this is a part of, and the thread that a blocking wait for it holds up."""
        return current.get(), threading.get_ident()

    def _begin(self, *, blocking: bool) -> Generator[Latch, None, None]:
        self._before = current.get()
        self._outside, self._caller = self._origin()
        unpriced = self._reserved_tokens and self._reserved_cost is None
        for run in reversed(self.runs) if unpriced else ():
            run.require("cost", "this call has no known price")
        try:
            for run in self.runs:
                ticket = self._tickets[run] = self._ticket(run, blocking)
                run.request(ticket)
                if not ticket.answered.is_open:
                    on_its_loop = run.loop.thread == self._caller
                    if blocking and run.has_async_checks and on_its_loop:
                        raise blocking_error("A plain `with`, or a blocking model call,")
                    yield ticket.answered
                if not ticket.admitted:
                    self.refused_by = run
                    break
        except BaseException:
            self._release()
            raise
        if refuser := self.refused_by:
            asked = self._tickets[refuser].usage
            self._release()
            # Marked, so that work which swallows the exception still doesn't count as done.
            for work in self._outside.works:
                if refuser in work.runs:
                    work.refused_by, work.refused = refuser, asked
            yield from self._leave(None, blocking=blocking)
        self.inside = RunContext(self.runs, (*self._outside.works, self))
        self.has_begun = True
        current.set(self.inside)
        for run in self.runs if unpriced else ():
            charges.charge(run, Usage(), priced=False)

    def _ticket(self, run: RunState, blocking: bool) -> Ticket:
        own, enclosing = run is self.runs[-1], self._outside.works
        nested = self._is_nested_in(run)
        evaluations = self._evaluations if own else 0
        usage = Usage(evaluations, self._reserved_tokens or 0, self._reserved_cost or 0.0)
        # A run's own evaluations always count, so they are always asked for.
        only_spend_limits_apply = (nested and not evaluations) or (own and self._closing)
        return Ticket(
            self,
            usage,
            enclosing,
            nested,
            only_spend_limits_apply,
            reserves=bool(usage.tokens or usage.cost),
            thread=threading.get_ident(),
            blocked_thread=self._caller if blocking else None,
        )

    def _settle(self, error: BaseException | None) -> None:
        if current.get() is self.inside:  # As in `context.setting`.
            current.set(self._before)
        self.completed = error is None and self.refused_by is None
        try:
            tokens = self._reserved_tokens if self.tokens is None else None
            cost = None if _is_known(self.cost) else self._reserved_cost
            if tokens is not None or cost is not None:
                self.inside.charge(tokens, cost, estimated=True)
            if self.completed:
                self._check_reports()
        finally:
            self._release()

    def _check_reports(self) -> None:
        """Only an evaluation has to report usage, but any tokens that are reported have a cost."""
        reported = self.tokens is not None or self.cost is not None
        if not (reported or self.elsewhere) and calls_are_counted.get():
            return  # It made no call.
        unpriced = not _is_known(self.cost) and bool(self.tokens or self.cost)
        for run, ticket in self._tickets.items():
            if ticket.nested and not ticket.usage.evaluations:
                continue  # Inside an enclosing run's own work, it is that work which has to report.
            if unpriced:
                charges.charge(run, Usage(), priced=False)
            for need in run.limited_spend:
                with run.failing():
                    if self._evaluations and not _is_known(getattr(self, need)):
                        how = f"Give it with Evaluation({need}=...) or report_usage({need}=...)"
                        hint = "" if self.elsewhere else ways_to_count_calls()
                        run.require(need, f"an evaluation reported none. {how}{hint}")
                    elif need == "cost" and unpriced:
                        how = "Give it with report_usage(cost=...)" + ways_to_count_calls()
                        run.require(need, f"a call reported usage with no known cost. {how}")

    def _release(self) -> None:
        tickets, self._tickets = self._tickets, {}
        for run, ticket in reversed(tickets.items()):
            run.release(ticket)

    def _leave(self, error: BaseException | None, *, blocking: bool) -> Iterator[Latch]:
        """If a stop is leaving, let other work have its grace. Raise one that was swallowed."""
        left = runs_left_by(error)
        refuser = self.refused_by if not left and isinstance(error, Exception | None) else None
        for run in self.runs:
            if (run is refuser or run in left) and not self._is_nested_in(run):
                if blocking and self._caller in run.in_flight.copy().values():
                    continue  # That work cannot end while its thread waits here.
                yield run.drained()
                # If the cancellation came after the exception, it would land in `finally` blocks.
                if not blocking and run.loop.is_current and run.grace_is_over:
                    yield run.cut_off
        if refuser:
            raise Stopped(refuser)

    def _is_nested_in(self, run: RunState) -> bool:
        return any(run in work.runs for work in self._outside.works)


def _is_known(amount: float | None) -> bool:
    return amount is not None and not math.isnan(amount)


def checked_count(name: str, count: Any) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__") or count < 0:
        raise ConfigurationError(f"{name} is a whole number, 0 or more, not {count!r}")
    return operator.index(count)


def checked_usage(tokens: Any, cost: Any) -> tuple[int | None, float | None]:
    try:
        if isinstance(tokens, bool) or isinstance(cost, bool):
            raise TypeError
        count = None if tokens is None else operator.index(tokens)
        dollars = None
        if cost is not None:
            dollars = float(cost) if math.isfinite(cost) else math.nan
        if (count or 0) < 0 or (dollars or 0) < 0:
            raise TypeError
    except TypeError:
        raise ConfigurationError(
            "usage is a whole number of tokens and a cost in dollars, neither negative, "
            f"not tokens={tokens!r}, cost={cost!r}"
        ) from None
    return count, dollars
