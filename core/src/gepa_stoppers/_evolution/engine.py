"""The evolution loop. The supervisor ends it by refusing or cancelling its work."""

from __future__ import annotations

from .._results import StopReason
from .._run import AsyncRun
from .adaptive import AdaptiveSearch
from .failures import check_baseline
from .gepa import GepaSearch
from .pool import Draft
from .result import IterationRecord
from .steps import Steps


class Engine:
    """Each iteration is added to the history before the stoppers are asked about it."""

    def __init__(self, steps: Steps, run: AsyncRun) -> None:
        self._steps = steps
        self._history = steps.history
        self._run = run
        self._search = (AdaptiveSearch if steps.search == "adaptive" else GepaSearch)(steps)

    async def evolve(self) -> None:
        if self._history.best is None:
            await self._score_seed()
        if self._steps.data.test_rows:
            await self._run.with_last_work(self._test_seed_and_search, self._test_best)
        else:
            await self._iterate_until_stopped()

    async def _score_seed(self) -> None:
        steps, history = self._steps, self._history
        scores = await steps.evaluator.scores_with_retry(history.seed, steps.data.val_rows)
        check_baseline(scores, history.paid.failures)
        steps.check_scorer(scores)
        steps.rank(history.seed, scores)
        history.close(None)
        await self._run.baseline(steps.best.score)

    async def _iterate_until_stopped(self) -> None:
        history, outage_watch = self._history, self._steps.outage_watch
        while not self._run.poll():
            if explanation := self._steps.why_complete():
                self._run.finish(StopReason.COMPLETED, explanation)
                return
            number = len(history.records) + 1
            outage_watch.begin_iteration()
            fields = await self._search.iterate(number)
            failed = history.paid.recent_failures
            record = IterationRecord(iteration_number=number, failed_evaluations=failed, **fields)
            outage = outage_watch.end_iteration(record)
            history.close(record)
            await self._run.record(
                record,
                candidates_count=len(history.pool.members),
                deferred=history.pending.is_waiting or record.skip_reason == "minibatch_perfect",
            )
            if outage is not None:
                history.note_outage(outage_watch.streak)
                raise outage

    async def _test_seed_and_search(self) -> None:
        """The seed is tested first, since that shows how much to keep back for the best."""
        await self._test(self._history.seed)
        self._steps.lookahead.keeps_back_the_test = True
        await self._iterate_until_stopped()

    async def _test_best(self) -> None:
        steps, pair = self._steps, (self._history.seed, self._steps.best)
        steps.lookahead.keeps_back_the_test = False
        for candidate in pair:
            await self._test(candidate)
        for candidate in pair:  # What has failed gets one more try, in case an outage has passed.
            await steps.evaluator.scores(candidate, steps.data.test_rows)

    async def _test(self, candidate: Draft) -> None:
        scores = self._history.test_scores(candidate.id)
        rows = [row for row in self._steps.data.test_rows if row not in scores]
        # Shuffled, so that a test which is cut short is still a fair sample.
        self._steps.rng("test").shuffle(rows)
        await self._steps.evaluator.scores_with_retry(candidate, rows)
        self._history.paid.forget_failures()
