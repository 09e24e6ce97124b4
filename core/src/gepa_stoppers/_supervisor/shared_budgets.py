"""A run's dealings with budgets that are held outside the process."""

from __future__ import annotations

import math
from collections.abc import Iterable

import anyio

from .._concurrency.loop import Alarm
from .._policy.tree import NamedStopper, invoke, resolve
from .._protocol import NOTHING, SPEND, Usage
from .active import ActiveRun


class SharedBudgets:
    """What each budget has granted, plus the corrections that it is owed, is what the run used."""

    def __init__(self, run: ActiveRun) -> None:
        self.all: list[NamedStopper] = []
        self.of_spend: list[NamedStopper] = []
        self._run = run
        self._owed: dict[NamedStopper, Usage] = {}
        self._alarm = Alarm(run.loop)
        self._settling = anyio.Lock()

    def add(self, leaf: NamedStopper) -> None:
        self.all.append(leaf)
        if leaf.needs & SPEND:
            self.of_spend.append(leaf)

    async def claim(self, budgets: list[NamedStopper], usage: Usage) -> NamedStopper | None:
        """Claim from all of them or from none. Gives the one that refused."""
        await self.settle()
        for index, leaf in enumerate(budgets):
            granted = False
            try:
                granted = await resolve(leaf, invoke(leaf, "claim", usage))
            finally:
                if not granted:
                    self.correct(budgets[:index], -usage)
            if not granted:
                return leaf
        return None

    def correct(self, budgets: Iterable[NamedStopper], correction: Usage) -> None:
        """Note a correction, from any thread. It is sent soon, and before the next claim."""
        with self._run.lock:
            for leaf in budgets:
                self._owed[leaf] = self._owed.get(leaf, NOTHING) + correction
                self._alarm.set()

    async def settle(self) -> None:
        async with self._settling:
            for leaf in list(self._owed):
                with self._run.lock:
                    correction = self._owed.pop(leaf)
                if correction != NOTHING:
                    with self._run.failing():
                        await resolve(leaf, invoke(leaf, "settle", correction))

    async def keep_settled(self) -> None:
        while True:
            await self._alarm.wait(0 if self._owed else math.inf)
            # Shielded, since a correction that is cut off may or may not have been made.
            with anyio.move_on_after(1, shield=True):
                await self.settle()
