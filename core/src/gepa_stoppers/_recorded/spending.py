"""When a run spent its money and on what, and what it was spared."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .._evolution.cache import read_usage
from .._evolution.history import History
from .._journal.lines import Fact
from .._protocol import NOTHING, StopperState, Usage
from .._run.counters import Counters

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


StageName = Literal["baseline", "seed_test", "iteration", "best_test", "unfinished"]


class Stage(NamedTuple):
    """A part of an evolution. `unfinished` is whatever a stop cut short at the end."""

    name: StageName
    iteration: int | None
    usage: Usage


class Stages:
    """A fold, which is shown each fact after the history is."""

    def __init__(self) -> None:
        self._stages: list[Stage] = []
        self._assigned = NOTHING

    def apply(self, fact: Fact, history: History, boundary: StopperState) -> None:
        if fact["type"] == "baseline":
            self._add("baseline", None, self._rest_of(boundary))
        elif fact["type"] == "iteration":
            self._add("iteration", boundary.iteration, self._rest_of(boundary))
        elif fact["type"] == "evaluated" and fact["row"] in history.paid.held_out.rows:
            is_seed = fact["candidate_id"] == history.seed.id
            self._add("seed_test" if is_seed else "best_test", None, Usage(1) + read_usage(fact))

    def up_to(self, end: StopperState) -> tuple[Stage, ...]:
        rest = self._rest_of(end)
        is_rounding = not (rest.evaluations or rest.tokens) and abs(rest.cost) < 1e-9
        return (*self._stages, *([] if is_rounding else [Stage("unfinished", None, rest)]))

    def _rest_of(self, state: StopperState) -> Usage:
        return Usage(state.total_evaluations, state.total_tokens, state.cost) + -self._assigned

    def _add(self, name: StageName, iteration: int | None, usage: Usage) -> None:
        self._assigned += usage
        if self._stages and self._stages[-1][:2] == (name, iteration):
            usage += self._stages.pop().usage
        self._stages.append(Stage(name, iteration, usage))
