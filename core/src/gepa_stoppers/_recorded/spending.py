"""When a run spent its money, and what it was spared."""

from __future__ import annotations

from .._journal.lines import Fact
from .._protocol import NOTHING, StopperState, Usage
from .._supervisor.counters import Counters

_MOST_POINTS = 1000


class Spending:
    """A fold over the facts, each with the counters as they are after it."""

    def __init__(self) -> None:
        self.reused: list[Usage] = []
        """By attempt."""
        self._points: list[StopperState] = []
        self._changes = 0
        self._stride = 1
        self._used = NOTHING

    def apply(self, fact: Fact, counters: Counters) -> None:
        used = counters.settled + Usage(counters.evaluations)
        if fact["type"] == "start":
            self.reused.append(NOTHING)
        elif fact["type"] == "reused":
            self.reused[-1] += Usage(1, fact["tokens"], fact["cost"])
        if used != self._used:
            self._used = used
            self._add_point(counters)

    def timeline(self, counters: Counters) -> tuple[StopperState, ...]:
        return (*self._points, counters.state(counters.seconds))

    def _add_point(self, counters: Counters) -> None:
        """A long run keeps every second change, then every fourth, and so on."""
        if self._changes % self._stride == 0:
            self._points.append(counters.state(counters.seconds))
        self._changes += 1
        if len(self._points) >= _MOST_POINTS:
            self._points, self._stride = self._points[::2], self._stride * 2
