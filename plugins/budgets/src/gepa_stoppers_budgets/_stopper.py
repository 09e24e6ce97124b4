from __future__ import annotations

import contextlib
import getpass
import logging
import math
import os
import random
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
from pydantic import Field

from gepa_stoppers import (
    ConfigurationError,
    Count,
    Duration,
    Grace,
    Number,
    Remaining,
    SharedBudget,
    StopperState,
    Usage,
    validated,
)

from ._account import NOTHING, OUTAGE_ERRORS, Account, Balance, Terms
from ._store import local_url, open_store
from ._stored_budget import METERS, Part, Period, StoredBudget
from ._wording import in_this, out_of, with_unit

_SILENCE_SECONDS = 1.0
_PAUSE_SECONDS = (0.05, 0.15)
_LEASES_TO_WAIT = 30
_SPEND = ("tokens", "cost")
_Label = Annotated[str, Field(min_length=1, max_length=200)]
_Count = Annotated[Count, Field(le=10**18)]  # Lua takes no more than 64 bits.
_log = logging.getLogger("gepa_stoppers.budgets")


class BudgetStopper(SharedBudget):
    """Stop when a budget that many runs share has no room for the next piece of work.

    A limit that `gepa-stoppers budget set` has stored always applies. The run's own can lower it.
    """

    live = True
    needs_polling = False
    _trouble: str
    """Why the run is being interrupted, if it is."""
    _unchanged: tuple[object, float] | None
    """During a wait: how the budget stands, and since when."""
    _warnings: dict[str, str]
    """Each topic that this run has taken, as the store knows it."""

    @validated
    def __init__(
        self,
        name: Annotated[str, Field(min_length=1, description="Runs that give it share a budget.")],
        *,
        evaluations: Annotated[_Count | None, Field(description="Evaluations to allow.")] = None,
        tokens: Annotated[_Count | None, Field(description="Input plus output tokens.")] = None,
        cost: Annotated[Number | None, Field(gt=0, description="US dollars to allow.")] = None,
        period: Annotated[
            Period | None, Field(description="How often the count starts again, in UTC.")
        ] = None,
        per: Annotated[
            _Label | None, Field(description="A label. Each of its values has the whole limit.")
        ] = None,
        url: Annotated[
            str | None, Field(description="The store, as a sqlite:// or redis:// URL.")
        ] = None,
        patience: Annotated[
            Duration, Field(description="Seconds that the store may be away.")
        ] = 10.0,
        grace: Grace = math.inf,
        labels: Annotated[
            Mapping[_Label, _Label] | None,
            Field(description="Who is spending, beside or in place of the default user and job."),
        ] = None,
        lease: Annotated[
            Duration,
            Field(ge=1, le=86400, description="Seconds until a silent run is taken for dead."),
        ] = 30.0,
    ) -> None:
        given = {"evaluations": evaluations, "tokens": tokens, "cost": cost}
        self._limits = {meter: limit for meter, limit in given.items() if limit is not None}
        self.name = name
        self.patience = patience
        self.grace = grace
        self._labels = dict(labels or {})
        self._lease = lease
        self._period = period
        self._per = per
        self._store = open_store(self.default_url() if url is None else url)
        self.set_labels({})
        self._start_afresh()

    def default_url(self) -> str:
        """The store of a budget that gives no `url`."""
        return local_url()

    def set_labels(self, labels: Mapping[str, str]) -> None:
        value = self._per and (labels.get(self._per) or self._labels.get(self._per))
        part = Part(self._per, value) if self._per and value else None
        self._budget = StoredBudget(self._store, self.name, part)
        self.budget_id = f"{self._store.address}/{self._budget.path}"

    def spent(self) -> Usage:
        """What all runs have spent or reserved. This blocks, and needs no run."""
        self._require_label()
        evaluations, tokens, cost = map(float, self._budget.apply("totals"))
        return Usage(int(evaluations), int(tokens), cost)

    def reset(self) -> None:
        """Count from zero again, for all runs. This blocks, and needs no run."""
        self._require_label()
        self._budget.apply("reset")

    def __call__(self, state: StopperState) -> bool:
        # Only a refused claim fires. A full budget may hold a claim that this run has yet to use.
        return False

    async def setup(self) -> None:
        self._require_label()
        self._start_afresh()
        self._account.terms.labels = _default_labels() | self._labels
        await self._store.workers.keep_trying(self._account.report, self.patience)
        if not self._account.balances:
            raise ConfigurationError(
                f"no limit is stored for {self.name!r} in {self._store.label}. Store one with "
                "`gepa-stoppers budget set`, or give evaluations, tokens or cost."
            )
        if not self._account.agrees_on_period:
            raise ConfigurationError(self._not_our_period(self._account.period))
        self.needs = self._limited_spend()

    def merge_limits(self, other: BudgetStopper) -> None:
        if other._period != self._period and not self._account.has_stored_limit:
            raise ConfigurationError(other._not_our_period(self._period))
        terms = self._account.terms
        terms.labels |= other._labels
        for meter, limit in other._limits.items():
            terms.limits[meter] = min(limit, terms.limits.get(meter, limit))
        self.needs = self._limited_spend()
        other._account, other._is_merged = self._account, True

    async def claim(self, usage: Usage) -> bool:
        if self._trouble:
            return False
        # Work with no evaluation of its own may be a call inside the last one, which must go on.
        # The run asks about such calls only when there are `needs`.
        checked = METERS if usage.evaluations or not self.needs else _SPEND
        # With no token or cost limit, the run never settles a reservation, so it makes none.
        claimed = usage if self.needs else Usage(usage.evaluations)
        try:
            attempt = partial(self._account.claim, claimed, checked)
            granted = await self._store.workers.keep_trying(attempt, self.patience)
        except OUTAGE_ERRORS as error:
            return self._interrupt(str(error))
        if not self._account.agrees_on_period:
            return self._interrupt(self._not_our_period(self._account.period))
        if granted:
            self._unchanged = None
        if added := [meter for meter in self._limited_spend() if meter not in self.needs]:
            if granted:
                await self.settle(-claimed)
                await self.unreserve(Usage(0, claimed.tokens, claimed.cost))
            return self._interrupt(f"{self.name!r} has been given a limit on {added[0]}")
        return granted

    async def settle(self, correction: Usage) -> None:
        """`watch` or the next claim sends it, so that a stop never waits for the store."""
        self._account.correct(correction if self.needs else Usage(correction.evaluations))

    async def unreserve(self, usage: Usage) -> None:
        if self.needs:
            self._account.unreserve(usage)

    def note_calls(self, count: int, estimated: Usage, spare: Usage) -> None:
        if self.needs:
            self._account.note_calls(count, estimated, spare)

    def elsewhere(self) -> Usage:
        return self._account.elsewhere

    async def wait_for_room(self) -> bool:
        if self._trouble or not self._account.may_fit:
            return False
        # The holder may be alive, and yet waiting for this run in a way that the store cannot see.
        standing, now = self._account.balances, anyio.current_time()
        if self._unchanged is None or standing != self._unchanged[0]:
            self._unchanged = standing, now
        standstill = now - self._unchanged[1]
        if standstill > (longest := _LEASES_TO_WAIT * self._lease):
            why = f"other runs' reservations have not changed for {longest:g} s"
            return self._interrupt(f"{why}, and leave no room in {self._budget}")
        await anyio.sleep(random.uniform(*_PAUSE_SECONDS))
        self._account.is_waiting, self._account.is_stalled = True, standstill > self._lease
        return True

    async def watch(self, wake: Callable[[], None]) -> None:
        if not self._is_merged:
            await self._account.keep_up()

    async def cleanup(self) -> None:
        if self._is_merged:
            return
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._cancel_on_silence, tasks.cancel_scope)
            await self._account.close()
            tasks.cancel_scope.cancel()
        if (lost := self._account.unconfirmed) != NOTHING:
            where = self._store.label
            _log.warning("The budget %s in %s may lack this run's %s", self._budget, where, lost)

    def should_warn(self, topic: str) -> bool:
        """The topic includes the limit, so a run with a low limit of its own silences no other."""
        meters = self._account.balances
        fullest = max(meters, key=lambda name: meters[name].spent / meters[name].limit)
        with_limit = f"{topic} {fullest} {meters[fullest].limit:.15g}"
        if is_ours := bool(self._budget.apply("warn", topic=with_limit, is_taken=True)):
            self._warnings[topic] = with_limit
        return is_ours

    def warning_failed(self, topic: str) -> None:
        if with_limit := self._warnings.pop(topic, None):
            self._budget.apply("warn", topic=with_limit, is_taken=False)

    def explain(self, state: StopperState) -> str:
        if self._trouble:
            return self._trouble
        if not (meters := self._account.balances):
            return f"the limit that is stored for {self.name!r}"
        parts = " and ".join(out_of(name, each.spent, each.limit) for name, each in meters.items())
        used = f"{parts} used{in_this(self._account.period)} by the runs that share {self._budget}"
        estimated, reserved = (_listed(meters, part) for part in ("estimated", "reserved"))
        notes = [
            estimated and f"{estimated} of it estimated",
            reserved and f"{reserved} more reserved",
        ]
        return f"{used} ({', '.join(filter(None, notes))})" if any(notes) else used

    def used(self, state: StopperState) -> float:
        shares = [meter.spent / meter.limit for meter in self._account.balances.values()]
        return min(1.0, max([0.0, *shares]))

    def remaining(self, state: StopperState) -> Remaining:
        """Other runs' reservations count as room, since a call that fits this waits for them."""
        return Remaining(
            **{name: max(0, each.room) for name, each in self._account.balances.items()}
        )

    async def _cancel_on_silence(self, scope: anyio.CancelScope) -> None:
        """A store that is answering other runs is only busy, and is worth the wait."""
        workers, answers = self._store.workers, None
        while answers != workers.answers:
            answers = workers.answers
            await anyio.sleep(_SILENCE_SECONDS)
        scope.cancel()

    def _require_label(self) -> None:
        if self._per and not self._budget.part:
            raise ConfigurationError(
                f"{self.name!r} has a limit for each {self._per!r}, and this run has no such "
                "label. Give it in `labels`, or with `exec --label`."
            )

    def _not_our_period(self, period: str | None) -> str:
        return (
            f"the period of {self._budget} is {period or 'none'}, and this policy gives "
            f"{self._period or 'none'}. Give the same one, use another name, or change it with "
            "`gepa-stoppers budget set`."
        )

    def _limited_spend(self) -> tuple[str, ...]:
        return tuple(meter for meter in _SPEND if meter in self._account.balances)

    def _interrupt(self, why: str) -> bool:
        self._trouble, self.interrupts = why, True
        return False

    def _start_afresh(self) -> None:
        terms = Terms(dict(self._limits), self._period, self._lease, labels={})
        self._account = Account(self._budget, terms)
        self._warnings = {}
        self.needs = self._limited_spend()
        self._trouble = ""
        self._unchanged = None
        self._is_merged = self.interrupts = False


def _listed(meters: Mapping[str, Balance], part: str) -> str:
    """Empty if there is none of that part, rounding errors aside."""
    return " and ".join(
        with_unit(name, value, each.limit)
        for name, each in meters.items()
        if (value := getattr(each, part)) > each.limit * 1e-12
    )


def _default_labels() -> dict[str, str]:
    labels = {}
    with contextlib.suppress(OSError, KeyError):  # A container's user may have no name.
        labels["job"] = os.environ.get("JOB_NAME") or Path.cwd().name or "/"
        labels["user"] = getpass.getuser()
    return labels
