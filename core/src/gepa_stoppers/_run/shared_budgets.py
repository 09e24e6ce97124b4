"""A run's dealings with budgets that are held outside the process."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from functools import partial
from threading import RLock
from typing import Protocol

import anyio

from .._concurrency.loop import Alarm, Loop
from .._policy.tree import NamedStopper, invoke, resolve
from .._protocol import NOTHING, SPEND, Usage

ChargedElsewhere = Callable[[str, str | None], str | None]
"""As the hook of that name."""

_NOTE_SECONDS = 1.0


class _Owner(Protocol):
    """What they need of the run that holds them."""

    lock: RLock
    loop: Loop

    def failing(self) -> AbstractContextManager[None]: ...

    def warn_once(self, topic: object, message: str) -> None: ...

    def calls_in_flight(self, is_charged: Callable[[str | None], bool]) -> tuple[int, Usage]:
        """`count` and `spare` for `note_calls`, of the calls whose URL passes the test."""


class SharedBudgets:
    """What each budget has granted, plus the corrections that it is owed, is what the run used."""

    def __init__(
        self,
        run: _Owner,
        enclosing: Collection[SharedBudgets],
        charged_elsewhere: ChargedElsewhere,
    ) -> None:
        self.all: list[NamedStopper] = []
        self._charged_elsewhere = charged_elsewhere
        self._estimated: dict[NamedStopper, Usage] = {}
        self._enclosing = enclosing
        self._of_an_enclosing_run: list[NamedStopper] = []
        self._run = run
        self._owed: dict[NamedStopper, Usage] = {}
        self._unreserved: dict[NamedStopper, Usage] = {}
        self._alarm = Alarm(run.loop)
        self._settling = anyio.Lock()

    def add(self, leaf: NamedStopper) -> None:
        """A budget that is named twice, as by the house and by the user, is charged once."""
        for first in self.all:
            if leaf.budget_id is not None and leaf.budget_id == first.budget_id:
                invoke(first, "merge_limits", leaf.stopper)
                return
        self.all.append(leaf)
        outer = (each for budgets in self._enclosing for each in budgets.all if each.needs & SPEND)
        if leaf.budget_id is not None and leaf.budget_id in {each.budget_id for each in outer}:
            self._of_an_enclosing_run.append(leaf)

    def asked_for(self, url: str | None) -> list[NamedStopper]:
        """The budgets that a call to `url`, or other work, claims from."""
        return [leaf for leaf in self.all if not self._other_payer(leaf, url)]

    def charged_for(self, url: str | None) -> list[NamedStopper]:
        """Those of `asked_for` that limit tokens or cost."""
        return [leaf for leaf in self.asked_for(url) if leaf.needs & SPEND]

    def warn_of_uncharged_usage(self) -> None:
        for leaf in self.all:
            if leaf.needs & SPEND and (payer := self._other_payer(leaf, None)):
                self._run.warn_once(
                    (leaf, payer),
                    f"{leaf.name} is charged by {payer}, for the calls that pass through it. "
                    "It cannot see any other usage that this program reports.",
                )

    def elsewhere(self, url: str | None) -> dict[NamedStopper, Usage]:
        """`SharedBudget.elsewhere`, of each budget that this run charges for a call to `url`."""
        spending = (leaf for leaf in self.all if self._pays(leaf, url))
        return {leaf: invoke(leaf, "elsewhere") or NOTHING for leaf in spending}

    def charge(self, url: str | None, spent: Usage, *, estimated: bool) -> None:
        with self._run.lock:
            self.correct(budgets := self.charged_for(url), spent)
            for leaf in budgets if estimated else ():
                own = self._own_part(leaf, spent)
                self._estimated[leaf] = self._estimated.get(leaf, NOTHING) + own

    async def claim(self, budgets: list[NamedStopper], usage: Usage) -> NamedStopper | None:
        """Claim from all of them or from none. Gives the one that refused."""
        await self.settle()
        for index, leaf in enumerate(budgets):
            granted = False
            try:
                granted = await resolve(leaf, invoke(leaf, "claim", self._own_part(leaf, usage)))
            finally:
                if not granted:
                    self.give_back(budgets[:index], usage)
            if not granted:
                return leaf
        return None

    def correct(self, budgets: Iterable[NamedStopper], correction: Usage) -> None:
        """Note a correction, from any thread. It is sent soon, and before the next claim."""
        with self._run.lock:
            for leaf in budgets:
                self._owed[leaf] = self._owed.get(leaf, NOTHING) + self._own_part(leaf, correction)
                self._alarm.set()

    def give_back(self, budgets: Collection[NamedStopper], claimed: Usage) -> None:
        """End a reservation. What its work used has been noted as a correction of its own."""
        with self._run.lock:
            self.correct(budgets, -claimed)
            for leaf in budgets:
                reserved = self._own_part(leaf, Usage(0, claimed.tokens, claimed.cost))
                self._unreserved[leaf] = self._unreserved.get(leaf, NOTHING) + reserved

    async def settle(self) -> None:
        async with self._settling:
            for leaf in self.all:
                with self._run.lock:
                    news = self._owed.pop(leaf, NOTHING), self._unreserved.pop(leaf, NOTHING)
                    count, spare = self._run.calls_in_flight(partial(self._pays, leaf))
                    estimated = self._estimated.get(leaf, NOTHING)
                with self._run.failing():
                    if leaf not in self._of_an_enclosing_run:
                        invoke(leaf, "note_calls", count, estimated, spare)
                for member, usage in zip(("settle", "unreserve"), news, strict=True):
                    if usage != NOTHING:
                        with self._run.failing():
                            await resolve(leaf, invoke(leaf, member, usage))

    def note_calls_soon(self) -> None:
        if self.all:
            self._alarm.set()

    def _pays(self, leaf: NamedStopper, url: str | None) -> bool:
        is_own = leaf not in self._of_an_enclosing_run and not self._other_payer(leaf, url)
        return is_own and bool(leaf.needs & SPEND)

    def _other_payer(self, leaf: NamedStopper, url: str | None) -> str | None:
        return None if leaf.budget_id is None else self._charged_elsewhere(leaf.budget_id, url)

    def _own_part(self, leaf: NamedStopper, usage: Usage) -> Usage:
        """Tokens and cost count against enclosing runs too, and a budget must get them once."""
        return Usage(usage.evaluations) if leaf in self._of_an_enclosing_run else usage

    async def keep_settled(self) -> None:
        while True:
            with self._run.lock:
                pause = _NOTE_SECONDS if self._run.calls_in_flight(lambda _: True)[0] else math.inf
            await self._alarm.wait(0 if self._owed else pause)
            # Shielded, since a correction that is cut off may or may not have been made.
            with anyio.move_on_after(1, shield=True):
                await self.settle()
