"""Scores candidates on rows, paying for each pair once."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from .._concurrency.calls import IsolatedTasks
from .._errors import ConfigurationError
from .._json import nearest_json
from .._supervisor.context import runs_left_by
from .._supervisor.run import AsyncRun, abort, leave_if_stopping
from .._supervisor.usage import report_usage
from .config import EvolutionConfig
from .data import Data
from .failures import Failure, FailureLog, error_of_the_run, is_failure
from .history import History
from .outage import OutageWatch
from .outcome import Outcome
from .pool import Draft
from .remote import evaluate_on
from .task import Evaluate, Evaluation, Trial


class Evaluator:
    """Each evaluation is one piece of the run's work, in a task and a context of its own.

    Its outcome is kept as soon as it is known. A failure that a stop may have caused, or anything
    that an evaluation gives after it was cancelled, never becomes a score.
    """

    def __init__(
        self,
        evaluate: Evaluate,
        data: Data,
        config: EvolutionConfig,
        history: History,
        run: AsyncRun,
        watch: OutageWatch,
    ) -> None:
        executor = config.executor
        self._function = evaluate if executor is None else partial(evaluate_on, executor, evaluate)
        self._at_once = config.max_concurrent_evals
        self._data = data
        self._history = history
        self._run = run
        self._watch = watch
        self._failures = FailureLog("evaluate")

    async def scores(self, candidate: Draft, rows: Sequence[int]) -> list[float | None]:
        """A score for each row, or None where the evaluation failed."""
        return [outcome.score for outcome in await self._outcomes(candidate, rows)]

    async def mean(self, candidate: Draft, rows: Sequence[int]) -> float:
        return self._history.mean(await self.scores(candidate, rows))

    async def trials(self, candidate: Draft, rows: Sequence[int]) -> list[Trial]:
        outcomes = map(self._history.in_full, await self._outcomes(candidate, rows))
        failure_score = self._history.failure_score
        return [
            Trial(self._data.examples[row], failure_score if score is None else score, *details)
            for row, (score, *details, _) in zip(rows, outcomes, strict=True)
        ]

    async def _outcomes(self, candidate: Draft, rows: Sequence[int]) -> list[Outcome]:
        history = self._history
        known, failures_before = history.outcomes(candidate.id), history.failure_count
        if unknown := deque(row for row in rows if row not in known):
            await self._pay_for(candidate, unknown)
        if history.failure_count > failures_before:
            leave_if_stopping(self._run)  # Ctrl+C, for one, also kills evaluations' subprocesses.
        if history.failure_count and history.lowest_score < history.failure_score:
            raise ConfigurationError(
                f"an evaluation failed, and failure_score ({history.failure_score:g}) would rank "
                f"it above a real score of {history.lowest_score:g}. "
                "Set failure_score below every real score."
            )
        outcomes = [known[row] for row in rows]
        self._watch.saw_batch(candidate.id, outcomes)
        return outcomes

    async def _pay_for(self, candidate: Draft, rows: deque[int]) -> None:
        """A stop is raised once the other evaluations have ended, and any other error at once."""
        tasks, stops = IsolatedTasks(), []

        async def evaluate_next() -> None:
            if not rows:
                return
            try:  # The row is taken here, since trio starts tasks in any order.
                outcome = await self._evaluate(tasks, candidate, row := rows.popleft())
            except BaseException as error:
                if not runs_left_by(error):
                    raise
                stops.append(error)
                rows.clear()
                return
            if outcome is not None:
                self._watch.saw_evaluation(outcome)
                self._history.add_outcome(candidate.id, row, outcome)

        await tasks.run((evaluate_next for _ in range(len(rows)) if rows), self._at_once)
        if stops:
            raise stops[0]

    async def _evaluate(self, tasks: IsolatedTasks, candidate: Draft, row: int) -> Outcome | None:
        components, example = dict(candidate.components), self._data.examples[row]
        try:
            async with self._run.work():
                outcome = self._outcome(row, await tasks.call(self._function, components, example))
        except BaseException as error:
            if tasks.cancelled or not is_failure(error):
                raise
            if fatal := error_of_the_run(error):
                abort(self._run, fatal)
            return Outcome(None, feedback=self._failures.note(error))
        return None if tasks.cancelled else outcome

    def _outcome(self, row: int, returned: Any) -> Outcome:
        if not isinstance(returned, Evaluation):
            return Outcome(_score(returned))
        report_usage(tokens=returned.tokens, cost=returned.cost)
        score = _score(returned.score)
        if row not in self._data.train_rows:  # The proposer sees training rows only.
            return Outcome(score)
        return Outcome(score, returned.output, returned.feedback, nearest_json(returned.trace))


def _score(value: Any) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        raise Failure(f"the score should be a number, not {type(value).__name__}") from None
    raise Failure(f"the score should be finite, not {value}")
