"""Scores candidates on rows, paying for each pair once."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from .._concurrency.calls import IsolatedTasks
from .._errors import ConfigurationError
from .._json import nearest_json
from .._run import AsyncRun, Stopped, WorkUsage, report_usage
from .cache import Outcome
from .config import EvolutionConfig
from .data import Data
from .examples import excerpt
from .failures import FailureLog, OutageWatch, error_of_the_run, is_failure, mostly_failed
from .history import History
from .lookahead import Lookahead
from .pool import Draft
from .remote import evaluate_on
from .task import Evaluate, Evaluation, Trial, as_evaluation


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
        lookahead: Lookahead,
        watch: OutageWatch,
    ) -> None:
        executor = config.executor
        self._function = evaluate if executor is None else partial(evaluate_on, executor, evaluate)
        self._at_once = config.max_concurrent_evals
        self._keeps_excerpts = config.keep_examples
        self._data = data
        self._history = history
        self._paid = history.paid
        self._run = run
        self._lookahead = lookahead
        self._watch = watch
        self._failures = FailureLog("evaluate")
        self.baseline: list[Trial] | None = None if history.best else []
        """Excerpts of the seed's evaluations in this attempt, until the baseline is checked."""

    async def scores(self, candidate: Draft, rows: Sequence[int]) -> list[float | None]:
        """A score for each row, or None where the evaluation failed."""
        return [outcome.score for outcome in await self._outcomes(candidate, rows)]

    async def scores_with_retry(self, candidate: Draft, rows: Sequence[int]) -> list[float | None]:
        """`scores`, with failed rows tried once more, unless most failed: that is not bad luck."""
        scores = await self.scores(candidate, rows)
        if None not in scores or mostly_failed(scores):
            return scores
        self._paid.allow_retry(candidate.id, rows)
        return await self.scores(candidate, rows)

    async def mean(self, candidate: Draft, rows: Sequence[int]) -> float:
        return self._history.mean(await self.scores(candidate, rows))

    async def trials(self, candidate: Draft, rows: Sequence[int]) -> list[Trial]:
        outcomes = map(self._paid.in_full, await self._outcomes(candidate, rows))
        failure_score = self._history.failure_score
        trials = []
        for row, (score, output, feedback, trace, _) in zip(rows, outcomes, strict=True):
            example, filled = self._data.examples[row], failure_score if score is None else score
            trials.append(Trial(example, filled, output, feedback, trace, failed=score is None))
        return trials

    async def _outcomes(self, candidate: Draft, rows: Sequence[int]) -> list[Outcome]:
        paid, failure_score = self._paid, self._history.failure_score
        unpaid, done, failures_before = paid.unpaid(candidate.id, rows), 0, paid.failure_count
        while done < len(unpaid):
            end = int(min(len(unpaid), done + self._lookahead.wave(candidate, done)))
            await self._pay_for(candidate, deque(unpaid[done:end]))
            done = end
        if paid.failure_count > failures_before:
            self._run.checkpoint()  # Ctrl+C, for one, also kills evaluations' subprocesses.
        if paid.failure_count and paid.lowest_score < failure_score:
            raise ConfigurationError(
                f"an evaluation failed, and failure_score ({failure_score:g}) would rank "
                f"it above a real score of {paid.lowest_score:g}. "
                "Set failure_score below every real score."
            )
        outcomes = paid.outcomes(candidate.id, rows)
        self._watch.saw_batch(candidate.id, outcomes)
        return outcomes

    async def _pay_for(self, candidate: Draft, rows: deque[int]) -> None:
        """A stop is raised once the other evaluations have ended, and any other error at once."""
        tasks, stops = IsolatedTasks(), []
        cut_short: list[WorkUsage] = []

        async def evaluate_next() -> None:
            if not rows:
                return
            try:  # The row is taken here, since trio starts tasks in any order.
                await self._evaluate(tasks, candidate, rows.popleft(), cut_short)
            except BaseException as error:
                if not BaseExceptionGroup("", [error]).subgroup(Stopped):
                    raise
                stops.append(error)
                rows.clear()

        await tasks.run((evaluate_next for _ in range(len(rows)) if rows), self._at_once)
        self._lookahead.note_refusals("evaluation", cut_short)
        if stops:
            raise stops[0]

    async def _evaluate(
        self, tasks: IsolatedTasks, candidate: Draft, row: int, cut_short: list[WorkUsage]
    ) -> None:
        components, example = dict(candidate.components), self._data.examples[row]
        work = WorkUsage()  # Stands in for work that is refused.
        try:
            async with self._run.work() as work:
                outcome = self._outcome(row, await tasks.call(self._function, components, example))
        except BaseException as error:
            if tasks.cancelled or not is_failure(error):
                cut_short.append(work)
                raise
            if fatal := error_of_the_run(error):
                self._run.fail(fatal)
            outcome = Outcome(None, feedback=self._failures.note(error))
        if not tasks.cancelled:
            self._watch.saw_evaluation(outcome)
            self._paid.add(candidate.id, row, outcome, work.usage)

    def _outcome(self, row: int, returned: Any) -> Outcome:
        if isinstance(returned, Evaluation):  # It was paid for, whatever its score.
            report_usage(tokens=returned.tokens, cost=returned.cost)
        returned = as_evaluation(returned)
        score = returned.score
        if self.baseline is not None:
            output, feedback = excerpt(returned.output), excerpt(returned.feedback)
            if not self._keeps_excerpts:  # The data is private, and warnings go to a log.
                output, feedback = output and "", None
            self.baseline.append(Trial(self._data.examples[row], score, output, feedback))
        if row in self._data.train_rows:  # The proposer needs these whole, and sees no others.
            return Outcome(score, returned.output, returned.feedback, nearest_json(returned.trace))
        if self._keeps_excerpts:
            return Outcome(score, excerpt(returned.output), excerpt(returned.feedback))
        return Outcome(score)
