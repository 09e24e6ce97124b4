"""A meter's options, what it has learned of servers, and what it has counted."""

from __future__ import annotations

import logging
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gepa_stoppers import Usage

from ._caps import OutputCap
from ._prices import Prices

_REPLIES_REMEMBERED = 10_000
_log = logging.getLogger("gepa_stoppers.meter")


class OptionNames(NamedTuple):
    """How messages spell the options, which differs between Python and the command line."""

    prices: str
    max_output_tokens: str
    allow_unbounded: str


@dataclass(frozen=True)
class Options:
    names: OptionNames
    prices: Sequence[Prices]
    """The first that was given a model's price decides it."""
    max_output_tokens: int | None
    allow_unbounded: bool

    def inside(self, outer: Options) -> Options:
        return Options(
            self.names,
            [*self.prices, *outer.prices],
            self.max_output_tokens or outer.max_output_tokens,
            self.allow_unbounded or outer.allow_unbounded,
        )

    def prices_of(self, model: str) -> Prices:
        return next((each for each in self.prices if each.given(model)), self.prices[0])


@dataclass
class Habits:
    """What one model on one server has shown of itself."""

    cap: OutputCap
    rejected_fields: set[tuple[str, ...]] = field(default_factory=set)
    rejects_stream_options: bool = False
    tier: dict[str, str] = field(default_factory=dict)
    """The dearest that it has served. An account may default to one that no request names."""


class Books:
    """Calls in any thread may use it."""

    def __init__(self) -> None:
        self.spend: dict[str, Usage] = {}
        self.unpriced: set[str] = set()
        self.reply_sizes: OrderedDict[str, int] = OrderedDict()
        self._habits: dict[object, Habits] = {}
        self._warned: set[object] = set()
        self._lock = threading.Lock()

    def habits(self, origin: str, model: str, cap: int | None) -> Habits:
        return self._habits.setdefault((origin, model, cap), Habits(OutputCap(cap)))

    def count(self, model: str, tokens: int, cost: float | None) -> None:
        with self._lock:
            self.spend[model] = self.spend.get(model, Usage()) + Usage(1, tokens, cost or 0.0)
            if cost is None:
                self.unpriced.add(model)

    def remember_size(self, reply_id: str, tokens: int) -> None:
        with self._lock:
            self.reply_sizes[reply_id] = tokens
            if len(self.reply_sizes) > _REPLIES_REMEMBERED:
                self.reply_sizes.popitem(last=False)

    def warn_once(self, topic: object, message: str) -> None:
        with self._lock:
            is_new = topic not in self._warned
            self._warned.add(topic)
        if is_new:
            _log.warning("%s", message)
