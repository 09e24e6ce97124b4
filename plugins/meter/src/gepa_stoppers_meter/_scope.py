"""Which meters the present code is inside, and what they have counted."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from gepa_stoppers import CallRecord, ModelCall, Usage

from ._memory import Memory
from ._options import OptionNames, Options, Settings
from ._routes import Providers


class Account:
    """One meter's options, what it has learned, and what it has counted."""

    def __init__(self, options: Options, names: OptionNames) -> None:
        self.options, self.names = options, names
        self.providers = Providers()
        self.memory = Memory()
        self.spend: dict[str, Usage] = {}
        self.unpriced: set[str] = set()
        self.reused = 0
        self.on_subscription = Usage()
        """The part of `spend` that a login paid for, at the prices of the API."""
        self._lock = threading.Lock()

    def count(self, record: CallRecord, *, is_subscription: bool) -> None:
        with self._lock:
            self.on_subscription += record.usage if is_subscription else Usage()
            self.reused += record.outcome == "reused"
            if record.tokens or record.cost is None:
                before = self.spend.get(record.model, Usage())
                self.spend[record.model] = before + Usage(1) + record.usage
            if record.cost is None:
                self.unpriced.add(record.model)


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What a framework says of a call, which its request does not show."""

    evaluations: int | None = None
    closing: bool = False
    leaves_room: bool = False
    cap: int | None = None
    """The user's own, to be written into whichever field the server reads."""


class Watcher(Protocol):
    """A step, which hears of the calls that are made inside it."""

    terms: Terms

    def began(self, call: Any) -> None: ...

    def hand_over(self) -> None: ...


@dataclass(eq=False)
class Scope:
    """One entry into a meter. Threads and tasks that were started in it hold it after it ends."""

    account: Account
    outside: Scope | None = None
    kept: Any = None
    """The `KeptReplies` of a meter that has a run_dir."""
    step: Watcher | None = None

    def __post_init__(self) -> None:
        self.accounts: list[Account] = list(
            dict.fromkeys([self.account, *(self.outside.accounts if self.outside else ())])
        )
        """From the innermost to the outermost, whose memory they all use."""

    def settings(self, call: ModelCall) -> Settings:
        of_runs, of_the_house = call.settings("meter")
        own = [*(each.options for each in self.accounts), *reversed(of_runs)]
        return Settings(of_the_house, own, self.account.names)


current: ContextVar[Scope | None] = ContextVar("gepa_stoppers.meter.scope", default=None)
of_the_main_thread: list[Scope] = []
"""Those that are open, for a thread that has no context of its own."""
