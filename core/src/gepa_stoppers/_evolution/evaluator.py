"""Scores candidates on rows, paying for each pair once."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import partial

from .._errors import ConfigurationError
from .crew import Crew
from .data import Data
from .history import History
from .outage import OutageWatch
from .outcome import Outcome
from .pool import Draft
from .task import Trial


class Evaluator:
    def __init__(self, crew: Crew, data: Data, history: History, watch: OutageWatch) -> None:
        self._crew = crew
        self._data = data
        self._history = history
        self._watch = watch

    async def scores(self, candidate: Draft, rows: Sequence[int]) -> list[float | None]:
        """A score for each row, or None where the evaluation failed."""
        return [outcome.score for outcome in await self._outcomes(candidate, rows)]

    async def mean(self, candidate: Draft, rows: Sequence[int]) -> float:
        return self._history.mean(await self.scores(candidate, rows))

    async def trials(self, candidate: Draft, rows: Sequence[int]) -> list[Trial]:
        outcomes = await self._outcomes(candidate, rows)
        failure_score = self._history.failure_score
        return [
            Trial(self._data.examples[row], failure_score if score is None else score, *details)
            for row, (score, *details) in zip(rows, outcomes, strict=True)
        ]

    async def _outcomes(self, candidate: Draft, rows: Sequence[int]) -> list[Outcome]:
        history = self._history
        known = history.outcomes(candidate.id)
        if unknown := deque([row for row in rows if row not in known]):
            await self._crew.evaluate(candidate.components, unknown, partial(self._keep, candidate))
        if history.failure_count and history.lowest_score < history.failure_score:
            raise ConfigurationError(
                f"an evaluation failed, and failure_score ({history.failure_score:g}) would rank "
                f"it above a real score of {history.lowest_score:g}. "
                "Set failure_score below every real score."
            )
        outcomes = [known[row] for row in rows]
        self._watch.saw_batch(candidate.id, outcomes)
        return outcomes

    def _keep(self, candidate: Draft, row: int, outcome: Outcome) -> None:
        self._watch.saw_evaluation(outcome)
        self._history.add_outcome(candidate.id, row, outcome)
