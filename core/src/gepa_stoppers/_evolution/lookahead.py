"""Looks ahead to a run's limits, so that it starts only what it can finish."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from .._protocol import NOTHING, SPEND, Usage
from .._run import AsyncRun, WorkUsage
from .cache import REFLECTIONS, TEST, Kind, most, scaled
from .history import History
from .pool import Draft

MARGIN = 1.25
"""A safety factor on estimates, since texts grow and examples differ."""


class Lookahead:
    """Predicts the cost of work from the run's averages. The stoppers still enforce the limits."""

    def __init__(self, history: History, run: AsyncRun) -> None:
        self.keeps_back_the_test = False
        self._history = history
        self._costs = history.paid.costs
        self._run = run
        self._limited = run.needs & SPEND
        self._reflection_seconds = 0.0

    def require_room_for_a_child(self, parent: Draft, evaluations: int) -> None:
        """Stop the run, unless a reflection and this many evaluations are expected to fit."""
        need = Usage(evaluations) + self._expected(parent, evaluations)
        self._require("another candidate", parent, need)

    def affords(self, candidate: Draft, evaluations: int) -> bool:
        """Whether a reflection and this many evaluations fit with room to spare, in time too."""
        state, left = self._run.state, self._run.remaining()
        evaluations = self._with_retries(evaluations)
        need = scaled(self._expected(candidate, evaluations), MARGIN)
        need += Usage(evaluations) + self._kept_back(candidate)
        seconds = evaluations * state.elapsed_seconds / max(1, state.total_evaluations)
        seconds += self._reflection_seconds
        return (
            need.evaluations <= left.evaluations
            and need.tokens <= left.tokens
            and need.cost <= left.cost
            and seconds * MARGIN <= left.seconds
        )

    def wave(self, candidate: Draft, done: int) -> float:
        """How many evaluations may go ahead before the limits are looked at again.

        Half of what seems to fit, so that dear examples don't leave all of them half done. While
        their cost is unknown, as many as are `done`.
        """
        self._require("another evaluation", candidate, Usage(1) + self._costs.least("evaluation"))
        left, kept = self._run.remaining(), self._kept_back(candidate)
        each, sizes = self._evaluation(candidate), [left.evaluations - kept.evaluations]
        if self._limited and not self._costs.knows((self._history.best or candidate).id):
            sizes.append(done)
        if each.tokens:
            sizes.append((left.tokens - kept.tokens) / each.tokens / 2)
        if each.cost:
            sizes.append((left.cost - kept.cost) / each.cost / 2)
        return max(1, min(sizes))

    @asynccontextmanager
    async def reflection(self, parent: Draft) -> AsyncIterator[WorkUsage]:
        """One piece of the run's work, whose usage and time are noted."""
        self._require("another reflection", parent, self._costs.least("reflection"))
        started, work = self._run.state.elapsed_seconds, WorkUsage()
        try:
            async with self._run.work(evaluations=0) as work:
                yield work
        finally:
            self.note_refusals("reflection", [work])
        self._costs.add_reflection(work.usage)
        self._reflection_seconds = self._run.state.elapsed_seconds - started

    def note_refusals(self, kind: Kind, cut_short: Iterable[WorkUsage]) -> None:
        """Record what refused work needed, so that a resumed run does not start it with less."""
        wasted = [each for each in cut_short if NOTHING not in (each.refused, each.usage)]
        if wasted:
            self._costs.add_refusal(kind, most(*(each.usage + each.refused for each in wasted)))

    def _require(self, what: str, candidate: Draft, need: Usage) -> None:
        need += self._kept_back(candidate)
        tokens = need.tokens if "tokens" in self._limited else 0
        need = Usage(need.evaluations, tokens, need.cost if "cost" in self._limited else 0.0)
        self._run.require_room(need, what)

    def _evaluation(self, candidate: Draft) -> Usage:
        best = self._history.best or candidate
        return most(self._costs.mean(candidate.id), self._costs.mean(best.id))

    def _expected(self, candidate: Draft, evaluations: int) -> Usage:
        """The tokens and cost of these evaluations and one reflection."""
        return scaled(self._evaluation(candidate), evaluations) + self._costs.mean(REFLECTIONS)

    def _kept_back(self, candidate: Draft) -> Usage:
        """What it takes to test this candidate or the best, and retry the seed's failed rows."""
        if not self.keeps_back_the_test:
            return NOTHING
        history, costs = self._history, self._costs
        rows, seed_id = history.paid.held_out.rows, history.seed.id
        count = self._with_retries(len(rows)) + len(history.paid.unpaid(seed_id, rows))
        # The seed's test is the measure, plus whatever more a longer text uses on each example.
        growth = most(self._evaluation(candidate) + -costs.mean(seed_id), NOTHING)
        return Usage(count) + scaled(costs.mean(TEST) + growth, count * MARGIN)

    def _with_retries(self, evaluations: int) -> int:
        failing = self._history.paid.failure_count / max(1, self._run.state.total_evaluations)
        return math.ceil(evaluations * (1 + 2 * failing))
