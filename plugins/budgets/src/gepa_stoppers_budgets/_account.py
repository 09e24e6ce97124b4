"""One run's part in a shared budget."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import uuid
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import anyio

from gepa_stoppers import ConfigurationError, Usage

from ._stored_budget import METERS, StoredBudget
from ._workers import RETRY_SECONDS, Unavailable, finished

NOTHING = Usage()
OUTAGE_ERRORS = (Unavailable, ConfigurationError)
"""Once a run has begun, a withdrawn password or a damaged file is an outage like any other."""
_ROUNDING = 1e-12
_SHARE_SECONDS = 7 * 24 * 3600
"""How long a store remembers what it has counted for a run that is silent."""
_LATE_SECONDS = 3600
"""Longer than a network keeps trying to deliver a request."""


class Balance(NamedTuple):
    """One limit, over all runs."""

    limit: float
    """The lower of the run's own and the stored one."""
    spent: float
    estimated: float
    """The part of `spent` that nobody reported."""
    reserved: float
    room: float
    """What would be left if other runs' calls in flight turned out to be free."""


class _Own(NamedTuple):
    """What this run tells the store of itself."""

    spent: Usage = NOTHING
    estimated: Usage = NOTHING
    reserved: Usage = NOTHING
    spare: Usage = NOTHING
    """The part of `reserved` that goes back to the budget if this process dies."""
    calls: int = 0

    def granted(self, usage: Usage) -> _Own:
        return self._replace(
            spent=self.spent + Usage(usage.evaluations),
            reserved=self.reserved + Usage(0, usage.tokens, usage.cost),
        )


class _Snapshot(NamedTuple):
    """What the store last said, and what this run had then. One value, for any thread."""

    balances: Mapping[str, Balance] = {}
    period: str | None = None
    elsewhere: Usage = NOTHING
    own: _Own = _Own()

    def as_of(self, own: _Own) -> _Snapshot:
        spent, estimated = own.spent + -self.own.spent, own.estimated + -self.own.estimated
        reserved = own.reserved + -self.own.reserved
        balances = {
            name: Balance(
                each.limit,
                each.spent + getattr(spent, name),
                each.estimated + getattr(estimated, name),
                each.reserved + getattr(reserved, name),
                each.room - getattr(spent + reserved, name),
            )
            for name, each in self.balances.items()
        }
        return self._replace(balances=balances, own=own)


@dataclass
class Terms:
    limits: dict[str, float]
    period: str | None
    lease: float
    labels: dict[str, str]


class Account:
    """The store is always sent this run's whole spending, so no request has to arrive just once."""

    def __init__(self, budget: StoredBudget, terms: Terms) -> None:
        self.terms = terms
        self.has_stored_limit = False
        self.agrees_on_period = True
        self.may_fit = False
        """Whether the last claim, if it was refused, only lacked what other runs hold or want."""
        self.is_waiting = False
        """For the next claim: whether this run's reservations cannot end until it is met."""
        self.is_stalled = False
        """For the next claim: whether the budget has stood still for so long that it may pass."""
        self._own = _Own()
        self._snapshot = _Snapshot()
        self._has_share = self._may_arrive_late = False
        self._last_request: Future[Any] | None = None
        self._budget = budget
        self._id = uuid.uuid4().hex
        self._numbers = itertools.count(1)
        self._unanswered = False
        self._changed = anyio.Event()
        self._one_at_a_time = anyio.Lock()

    @property
    def period(self) -> str | None:
        return self._snapshot.period

    @property
    def elsewhere(self) -> Usage:
        """The part of the room that other runs hold or are ahead in line for, and their calls."""
        return self._snapshot.elsewhere

    @property
    def balances(self) -> dict[str, Balance]:
        """Those that are limited, as the store last had them, and what this run has done since."""
        snapshot, limits = self._snapshot, self.terms.limits
        untouched = {name: Balance(limit, 0, 0, 0, limit) for name, limit in limits.items()}
        known = snapshot._replace(balances={**untouched, **snapshot.balances}).as_of(self._own)
        return {
            name: meter._replace(limit=min(meter.limit, limits.get(name, math.inf)))
            for name in METERS
            if (meter := known.balances.get(name))
        }

    @property
    def unconfirmed(self) -> Usage:
        return self._own.spent + -self._snapshot.own.spent

    def correct(self, correction: Usage) -> None:
        self._update(spent=self._own.spent + correction)

    def unreserve(self, usage: Usage) -> None:
        """Count the whole reservation as spent. `correct` has taken off what was not used."""
        left = self._own.reserved + -usage
        left = left if left.tokens > 0 or left.cost > _ROUNDING else NOTHING
        self._update(spent=self._own.spent + usage, reserved=left)

    def note_calls(self, count: int, estimated: Usage, spare: Usage) -> None:
        self._update(calls=count, estimated=Usage(0, estimated.tokens, estimated.cost), spare=spare)

    async def close(self) -> None:
        """Report the rest, and leave nothing of this run in the store but what it spent."""
        own = self._own  # Work that was abandoned counts as it would after a kill.
        lost = own.reserved + -_within(own.spare, own.reserved)
        self._own = _Own(spent=own.spent + lost, estimated=own.estimated + lost)
        if not self._has_share and self._own == _Own():
            return
        await self.catch_up()
        # Without the share, a request that arrives late would be counted again.
        with contextlib.suppress(*OUTAGE_ERRORS):  # What is left then expires.
            await self._send("leave", keep_share=_LATE_SECONDS if self._may_arrive_late else 0)

    async def keep_up(self) -> None:
        """Report each change as it comes, and often enough to keep the lease, until cancelled."""
        while True:
            with anyio.move_on_after(self.terms.lease / 3):
                await self._changed.wait()
            self._unanswered |= not self._changed.is_set()
            self._changed = anyio.Event()
            await self.catch_up()

    async def catch_up(self) -> None:
        """Report until the store has confirmed everything, however long that takes."""
        while self._unanswered or self._snapshot.own != self._own:
            try:
                await self.report()
            except OUTAGE_ERRORS:
                await anyio.sleep(RETRY_SECONDS)

    async def report(self) -> None:
        """Send the changes, and take back any claim whose answer never arrived."""
        await self._exchange(NOTHING, checked=None)

    async def claim(self, usage: Usage, checked: Collection[str]) -> bool:
        """Take `usage` if each `checked` limit has room for it."""
        fits, self.may_fit = await self._exchange(usage, checked)
        self.is_waiting = self.is_stalled = False
        return fits

    def _update(self, **changes: Any) -> None:
        if (own := self._own._replace(**changes)) != self._own:
            self._own = own
            self._changed.set()

    async def _exchange(self, usage: Usage, checked: Collection[str] | None) -> tuple[bool, bool]:
        # Read before the wait, as a report that is on its way comes too late to size this claim.
        seems_alone = self._own.calls == 1 and not self.elsewhere.evaluations
        async with self._one_at_a_time:
            own = self._own
            self._has_share |= checked is not None or own != _Own()
            self._unanswered = True
            reply = await self._send("claim", **self._request(own, usage, checked, seems_alone))
            self._unanswered = False
            self.agrees_on_period = reply["agrees"]
            self.has_stored_limit |= reply["has_stored"]
            self._snapshot = _read_snapshot(reply, own)
            if checked is not None and self.has_stored_limit and not reply["has_stored"]:
                name, store = self._budget.name, self._budget.store
                raise Unavailable(f"{store.label}: the limit of {name!r} is gone")
            if reply["fits"]:  # The store has counted it already.
                self._own = self._own.granted(usage)
                self._snapshot = self._snapshot.as_of(own.granted(usage))
            return reply["fits"], reply["may_fit"]

    async def _send(self, rule: str, **request: object) -> Any:
        """Requests go one after another, even when a stop has cut off the wait for one."""
        if self._last_request and not self._last_request.done():
            await finished(self._last_request)
        self._last_request = self._budget.store.workers.submit(partial(self._apply, rule, request))
        await finished(self._last_request)
        return self._last_request.result()

    def _apply(self, rule: str, request: dict[str, object]) -> Any:
        try:
            return self._budget.apply(rule, self._id, **request)
        except Unavailable:
            self._may_arrive_late = True
            raise

    def _request(
        self, own: _Own, usage: Usage, checked: Collection[str] | None, seems_alone: bool
    ) -> dict[str, object]:
        terms, spare = self.terms, _within(own.spare, own.reserved)
        meters = {
            name: {
                "spent": getattr(own.spent, name),
                "estimated": getattr(own.estimated, name),
                "reserved": getattr(own.reserved, name),
                "spare": getattr(spare, name),
                "claimed": getattr(usage, name),
                "checked": name in (checked or ()),
                **({"limit": terms.limits[name]} if name in terms.limits else {}),
            }
            for name in METERS
        }
        period = {"period": terms.period} if terms.period else {}
        return {
            "number": next(self._numbers),
            "meters": meters,
            "calls": own.calls,
            "labels": json.dumps(terms.labels, sort_keys=True),
            "terms": json.dumps({"limit": terms.limits, **period}),
            "lease": math.ceil(terms.lease),
            "keep_share": _SHARE_SECONDS if self._has_share else 0,
            "is_claim": checked is not None,
            "is_waiting": self.is_waiting,
            "is_stalled": self.is_stalled,
            "seems_alone": seems_alone,
            "expects_stored": self.has_stored_limit,
        }


def _read_snapshot(reply: dict[str, Any], own: _Own) -> _Snapshot:
    balances = {
        name: Balance(*(float(meter[part]) for part in Balance._fields))
        for name, meter in reply["meters"].items()
    }
    others = reply["elsewhere"]
    elsewhere = Usage(others["calls"], round(float(others["tokens"])), float(others["cost"]))
    return _Snapshot(balances, reply["period"] or None, elsewhere, own)


def _within(part: Usage, whole: Usage) -> Usage:
    return Usage(0, max(0, min(part.tokens, whole.tokens)), max(0.0, min(part.cost, whole.cost)))
