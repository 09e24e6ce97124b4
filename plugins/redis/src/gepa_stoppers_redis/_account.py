"""One run's part in a shared budget."""

from __future__ import annotations

import itertools
import json
import math
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import anyio

from gepa_stoppers import Usage

from ._scripts import METERS, script
from ._server import OUTAGE_ERRORS, RETRY_SECONDS, Server, Unavailable

NOTHING = Usage()
_ROUNDING = 1e-12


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
    """What this run tells Redis of itself."""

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
    """What Redis last said, and what this run had then. One value, as any thread may read it."""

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
    name: str
    limits: dict[str, float]
    lease: float
    labels: dict[str, str] = field(default_factory=dict)


class Account:
    """Redis is always sent this run's whole spending, so no request has to arrive just once."""

    def __init__(self, server: Server, terms: Terms) -> None:
        self.terms = terms
        self.may_fit = False
        """Whether the last claim, if it was refused, only lacked what other runs hold or want."""
        self.is_waiting = False
        """For the next claim: whether this run's reservations cannot end until it is met."""
        self.is_stalled = False
        """For the next claim: whether the budget has stood still for so long that it may pass."""
        self._own = _Own()
        self._snapshot = _Snapshot()
        self._has_stored_limit = self._is_in_line = self._is_leaving = False
        self._server = server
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
        """Those that are limited, as Redis last had them, with what this run has done since."""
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
        """Count it as spent, as the corrections assume."""
        left = self._own.reserved + -usage
        left = left if left.tokens > 0 or left.cost > _ROUNDING else NOTHING
        self._update(spent=self._own.spent + usage, reserved=left)

    def note_calls(self, count: int, estimated: Usage, spare: Usage) -> None:
        self._update(calls=count, estimated=Usage(0, estimated.tokens, estimated.cost), spare=spare)

    def leave(self) -> None:
        """Give up any place in line. Work that was abandoned counts as it would after a kill."""
        own = self._own
        lost = own.reserved + -_within(own.spare, own.reserved)
        self._own = _Own(spent=own.spent + lost, estimated=own.estimated + lost)
        self._is_leaving = True
        self._unanswered |= self._is_in_line

    async def keep_up(self) -> None:
        """Report each change as it comes, and often enough to keep the lease, until cancelled."""
        while True:
            with anyio.move_on_after(self.terms.lease / 3):
                await self._changed.wait()
            self._unanswered |= not self._changed.is_set()
            self._changed = anyio.Event()
            await self.catch_up()

    async def catch_up(self) -> None:
        """Report until Redis has confirmed everything, however long that takes."""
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
            command = self._command(own, usage, checked, seems_alone)
            self._unanswered = True
            reply = json.loads(await self._server.send(*command))
            self._unanswered = False
            self._has_stored_limit |= reply["has_stored"]
            self._is_in_line = reply["is_in_line"]
            self._snapshot = _read_snapshot(reply, own)
            if checked is not None and self._has_stored_limit and not reply["has_stored"]:
                raise Unavailable(f"{self._server.label}: the limit of {self.terms.name!r} is gone")
            if reply["fits"]:  # Redis has counted it already.
                self._own = self._own.granted(usage)
                self._snapshot = self._snapshot.as_of(own.granted(usage))
            return reply["fits"], reply["may_fit"]

    def _command(
        self, own: _Own, usage: Usage, checked: Collection[str] | None, seems_alone: bool
    ) -> tuple[str, ...]:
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
        return script(
            "claim",
            terms.name,
            id=self._id,
            number=next(self._numbers),
            meters=meters,
            calls=own.calls,
            labels=json.dumps(terms.labels, sort_keys=True),
            lease=math.ceil(terms.lease),
            is_claim=checked is not None,
            is_waiting=self.is_waiting,
            is_stalled=self.is_stalled,
            is_leaving=self._is_leaving,
            seems_alone=seems_alone,
            expects_stored=self._has_stored_limit,
        )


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
