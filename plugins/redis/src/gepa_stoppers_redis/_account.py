"""One run's part in a shared budget."""

from __future__ import annotations

import itertools
import json
import uuid
from collections.abc import Collection, Mapping
from importlib.resources import files

import anyio

from gepa_stoppers import Usage

from ._server import Server

_SCRIPT = files(__package__).joinpath("_claim.lua").read_text(encoding="utf-8")
NOTHING = Usage()


class Account:
    def __init__(self, server: Server, key: str, limits: Mapping[str, float]) -> None:
        self.spent = NOTHING
        """What this run has been granted, with every correction."""
        self.acknowledged = NOTHING
        """What `spent` was when Redis last answered."""
        self.totals = dict.fromkeys(limits, 0.0)
        """What all runs had spent by then."""
        self._server = server
        self._keys = (key, f"gepa-stoppers:share:{uuid.uuid4().hex}")
        self._limits = limits
        self._numbers = itertools.count(1)
        self._unanswered = False
        self._one_at_a_time = anyio.Lock()

    @property
    def in_step(self) -> bool:
        return self.acknowledged == self.spent and not self._unanswered

    async def report(self) -> None:
        """Send the corrections, and take back any claim whose answer never arrived."""
        await self.claim(NOTHING, checked=())

    async def claim(self, usage: Usage, checked: Collection[str]) -> bool:
        """Take `usage` if each `checked` limit has room for it."""
        async with self._one_at_a_time:
            sent = self.spent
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
            self.spent += granted
            self.acknowledged = sent + granted
            self.totals = dict(zip(self._limits, map(float, totals), strict=True))
            return bool(fits)
