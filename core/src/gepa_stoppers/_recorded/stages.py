"""Divides an evolution's spend among its baseline, its iterations and its tests."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .._evolution.costs import read_usage
from .._evolution.history import History
from .._journal.lines import Fact
from .._protocol import NOTHING, StopperState, Usage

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
