from __future__ import annotations

import logging
import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Annotated

import anyio
from pydantic import Field

from gepa_stoppers import (
    ConfigurationError,
    Count,
    Grace,
    Number,
    Remaining,
    Stopper,
    StopperState,
    Usage,
    validated,
)

from ._account import NOTHING, Account
from ._options import Name, Patience, Url
from ._server import OUTAGE_ERRORS, Server

_LAST_REPORT_SECONDS = 1.0
_log = logging.getLogger("gepa_stoppers.redis")


class RedisBudgetStopper(Stopper):
    """Stop when a budget that many runs share has no room for the next piece of work."""

    live = True
    needs_polling = False
    _outage: str

    @validated
    def __init__(
        self,
        name: Name,
        *,
        evaluations: Annotated[Count | None, Field(description="Evaluations to allow.")] = None,
        tokens: Annotated[Count | None, Field(description="Input plus output tokens.")] = None,
        cost: Annotated[Number | None, Field(gt=0, description="US dollars to allow.")] = None,
        url: Url = None,
        patience: Patience = 10.0,
        grace: Grace = math.inf,
    ) -> None:
        given = {"evaluations": evaluations, "tokens": tokens, "cost": cost}
        self._limits = {meter: limit for meter, limit in given.items() if limit is not None}
        if not self._limits:
            raise ConfigurationError("a shared budget needs a limit: evaluations, tokens or cost")
        self.name = name
        self.patience = patience
        self.grace = grace
        self.needs = tuple(meter for meter in self._limits if meter != "evaluations")
        self._key = f"gepa-stoppers:budget:{name}"
        self._server = Server(url)
        self.budget_id = f"redis:{self._server.database}/{name}"
        self._start_afresh()

    def spent(self) -> Usage:
        """What all runs have spent or reserved. This blocks, and needs no run."""
        totals = self._server.send_once("HMGET", self._key, "evaluations", "tokens", "cost")
        evaluations, tokens, cost = (float(total or 0) for total in totals)
        return Usage(int(evaluations), int(tokens), cost)

    def reset(self) -> None:
        """Count from zero again, for all runs. This blocks, and needs no run."""
        self._server.send_once("DEL", self._key)

    def __call__(self, state: StopperState) -> bool:
        # Only a refused claim fires. A full budget may hold a claim that this run has yet to use.
        return False

    async def setup(self) -> None:
        self._start_afresh()
        await self._server.connect(self._account.report, self.patience)

    async def claim(self, usage: Usage) -> bool:
        if self._outage:
            return False
        # Work with no evaluation of its own may be a call inside the last one, which must go on.
        # The run asks about such calls only when there are `needs`.
        checked = self._limits if usage.evaluations or not self.needs else self.needs
        attempt = partial(self._account.claim, usage, checked)
        try:
            return await self._server.keep_trying(attempt, self.patience)
        except OUTAGE_ERRORS as error:
            self._outage, self.interrupts = str(error), True
            return False

    async def settle(self, correction: Usage) -> None:
        """`watch` or the next claim sends it, so that a stop never waits for Redis here."""
        self._account.correct(correction)

    async def watch(self, wake: Callable[[], None]) -> None:
        await self._account.keep_up()

    async def cleanup(self) -> None:
        with closing(self._server), anyio.move_on_after(_LAST_REPORT_SECONDS):
            await self._account.catch_up()
        if (lost := self._account.unconfirmed) != NOTHING:
            _log.warning("Redis is away, so the budget %r may lack this run's %s", self.name, lost)

    def explain(self, state: StopperState) -> str:
        if self._outage:
            return self._outage
        totals = self._account.totals
        parts = (_describe(meter, totals[meter], limit) for meter, limit in self._limits.items())
        return f"{' and '.join(parts)} used by the runs that share {self.name!r}"

    def used(self, state: StopperState) -> float:
        totals = self._account.totals
        return min(1.0, max(totals[meter] / limit for meter, limit in self._limits.items()))

    def remaining(self, state: StopperState) -> Remaining:
        """As of this run's last word from Redis."""
        totals = self._account.totals
        left = {meter: max(0, limit - totals[meter]) for meter, limit in self._limits.items()}
        return Remaining(**left)

    def _start_afresh(self) -> None:
        self._account = Account(self._server, self._key, self._limits)
        self._outage = ""
        self.interrupts = False


def _describe(meter: str, total: float, limit: float) -> str:
    if meter != "cost":
        return f"{total:,.0f} of {limit:,} {meter}"
    digits = max(2, 2 - math.floor(math.log10(limit)))
    return f"${total:,.{digits}f} of ${limit:,.{digits}f}"
