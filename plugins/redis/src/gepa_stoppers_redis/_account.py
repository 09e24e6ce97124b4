"""One run's part in a shared budget."""

from __future__ import annotations

import itertools
import json
import uuid
from collections.abc import Collection, Mapping
from importlib.resources import files

import anyio

from gepa_stoppers import Usage

from ._server import OUTAGE_ERRORS, RETRY_SECONDS, Server

_SCRIPT = files(__package__).joinpath("_claim.lua").read_text(encoding="utf-8")
NOTHING = Usage()


class Account:
    def __init__(self, server: Server, key: str, limits: Mapping[str, float]) -> None:
        self.totals = dict.fromkeys(limits, 0.0)
        """What all runs had spent when Redis last answered."""
        self._spent = NOTHING
        """What this run has been granted, with every correction."""
        self._confirmed = NOTHING
        """How much of that Redis is known to have counted."""
        self._server = server
        self._keys = (key, f"gepa-stoppers:share:{uuid.uuid4().hex}")
        self._limits = limits
        self._numbers = itertools.count(1)
        self._unanswered = False
        self._corrected = anyio.Event()
        self._one_at_a_time = anyio.Lock()

    @property
    def unconfirmed(self) -> Usage:
        return self._spent + -self._confirmed

    def correct(self, correction: Usage) -> None:
        self._spent += correction
        self._corrected.set()

    async def keep_up(self) -> None:
        """Report each correction as it comes, until cancelled."""
        while True:
            await self._corrected.wait()
            self._corrected = anyio.Event()
            await self.catch_up()

    async def catch_up(self) -> None:
        """Report until Redis has confirmed everything, however long that takes."""
        while self._unanswered or self.unconfirmed != NOTHING:
            try:
                await self.report()
            except OUTAGE_ERRORS:
                await anyio.sleep(RETRY_SECONDS)

    async def report(self) -> None:
        """Send the corrections, and take back any claim whose answer never arrived."""
        await self.claim(NOTHING, checked=())

    async def claim(self, usage: Usage, checked: Collection[str]) -> bool:
        """Take `usage` if each `checked` limit has room for it."""
        async with self._one_at_a_time:
            sent = self._spent
            meters = [
                {
                    "name": name,
                    "limit": limit,
                    "spent": getattr(sent, name),
                    "claimed": getattr(usage, name),
                    "checked": name in checked,
                }
                for name, limit in self._limits.items()
            ]
            request = json.dumps({"number": next(self._numbers), "meters": meters})
            self._unanswered = True
            fits, *totals = await self._server.send("EVAL", _SCRIPT, "2", *self._keys, request)
            self._unanswered = False
            granted = usage if fits else NOTHING
            self._spent += granted
            self._confirmed = sent + granted
            self.totals = dict(zip(self._limits, map(float, totals), strict=True))
            return bool(fits)
