"""Scores candidates on rows, paying for each pair once."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._errors import ConfigurationError, JournalError, describe
from .._supervisor.context import report_usage
from .._supervisor.run import AsyncRun, abort
from .._threads import in_thread, is_async
from .config import EvolutionConfig
from .crew import Crew
from .data import Data
from .history import History, Outcome, as_json
from .outage import OutageWatch
from .pool import identify
from .remote import ExecutorError, Failure, evaluate_on
from .task import Evaluate, Evaluation, Trial

FATAL = (ConfigurationError, JournalError, ExecutorError)
"""Errors that are about the run, wherever they are raised, and not about one candidate."""


class Evaluator:
    def __init__(
        self,
        evaluate: Evaluate,
        data: Data,
        config: EvolutionConfig,
        history: History,
        run: AsyncRun,
        crew: Crew,
        watch: OutageWatch,
    ) -> None:
        self._data = data
        self._history = history
        self._run = run
        self._watch = watch
        self._crew = crew
        self._evaluate: Callable[..., Any]
        if config.executor is not None:
            self._evaluate = partial(evaluate_on, config.executor, evaluate)
        else:
            self._evaluate = evaluate if is_async(evaluate) else partial(in_thread, evaluate)

    async def scores(self, components: dict[str, str], rows: Sequence[int]) -> list[float | None]:
        """A score for each row, or None where the evaluation failed."""
        return [outcome.score for outcome in await self._outcomes(components, rows)]

    async def trials(self, components: dict[str, str], rows: Sequence[int]) -> list[Trial]:
        outcomes = await self._outcomes(components, rows)
        failure_score = self._history.failure_score
        return [
            Trial(self._data.examples[row], failure_score if score is None else score, *details)
            for row, (score, *details) in zip(rows, outcomes, strict=True)
        ]

    async def _outcomes(self, components: dict[str, str], rows: Sequence[int]) -> list[Outcome]:
        candidate_id, history = identify(components), self._history
        if unknown := deque(row for row in rows if not history.outcome((candidate_id, row))):
            await self._crew.work_through(unknown, partial(self._pay_for, candidate_id, components))
        if history.ever_failed and history.lowest_score < history.failure_score:
            raise ConfigurationError(
                f"an evaluation failed, and failure_score ({history.failure_score:g}) would rank "
                f"it above a real score of {history.lowest_score:g}. "
                "Set failure_score below every real score."
            )
        outcomes = [outcome for row in rows if (outcome := history.outcome((candidate_id, row)))]
        self._watch.saw_batch(candidate_id, outcomes)
        return outcomes

    async def _pay_for(self, candidate_id: str, components: dict[str, str], row: int) -> None:
        try:
            async with self._run.work():
                returned = await self._evaluate(dict(components), self._data.examples[row])
                outcome = _outcome(returned, detailed=row in self._data.train_rows)
        except FATAL as error:
            await abort(self._run, error)
        except Failure as failure:
            outcome = Outcome(None, feedback=str(failure))
        except Exception as error:
            outcome = Outcome(None, feedback=describe(error))
        self._watch.saw_evaluation(outcome)
        self._history.add_outcome((candidate_id, row), outcome)


def _outcome(returned: Any, *, detailed: bool) -> Outcome:
    """The proposer sees training rows only, so nothing more than a score is kept of the others."""
    if not isinstance(returned, Evaluation):
        return Outcome(_score(returned))
    report_usage(tokens=returned.tokens, cost=returned.cost)
    score = _score(returned.score)
    if not detailed:
        return Outcome(score)
    return Outcome(score, returned.output, returned.feedback, as_json(returned.trace))


def _score(value: Any) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        raise Failure(f"the score should be a number, not {type(value).__name__}") from None
    raise Failure(f"the score should be finite, not {value}")
