"""A run's dealings with budgets that are held outside the process."""

from __future__ import annotations

import threading
from collections.abc import Iterable

import anyio

from .._policy.tree import NamedStopper, invoke, offers, resolve
from .._protocol import SPEND, Usage
from .ledger import NOTHING
from .referee import TICK_SECONDS, Referee


class Claims:
    def __init__(self, referee: Referee) -> None:
        self.budgets: list[NamedStopper] = []
        self.spend_budgets: list[NamedStopper] = []
        self._referee = referee
        self._owed: dict[NamedStopper, Usage] = {}
        self._lock = threading.Lock()
        self._settling = anyio.Lock()

    def enlist(self, leaf: NamedStopper) -> None:
        if offers(leaf, "claim"):
            self.budgets.append(leaf)
            if leaf.needs & SPEND:
                self.spend_budgets.append(leaf)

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
        with self._lock:
            for leaf in budgets:
                self._owed[leaf] = self._owed.get(leaf, NOTHING) + correction

    async def settle(self) -> None:
        async with self._settling:
            for leaf in list(self._owed):
                with self._lock:
                    correction = self._owed.pop(leaf)
                if correction != NOTHING:
                    with self._referee.failing():
                        await resolve(leaf, invoke(leaf, "settle", correction))

    async def keep_settled(self) -> None:
        while True:
            await anyio.sleep(TICK_SECONDS)
            # Shielded, since a correction that is cut off may or may not have been made.
            with anyio.move_on_after(1, shield=True):
                await self.settle()
