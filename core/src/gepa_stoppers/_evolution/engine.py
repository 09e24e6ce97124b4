"""The GEPA algorithm. The supervisor leaves this loop when it refuses or cancels some work."""

from __future__ import annotations

import random
from typing import Any

from .._concurrency.calls import call_isolated
from .._errors import ConfigurationError
from .._supervisor.run import AsyncRun
from .config import EvolutionConfig
from .data import Data
from .evaluator import Evaluator
from .history import History, Proposal
from .merge import Merge, find_merge
from .outage import OutageWatch, check_baseline, mostly_failed
from .pool import Candidate, Draft, draft
from .reflector import Reflector
from .result import IterationRecord, SkipReason
from .task import TaskLike

Fields = dict[str, Any]
"""Some of an IterationRecord's fields."""


class Engine:
    """An iteration's choices depend only on the seed, its number and the history before it.

    So a resumed iteration asks for the same evaluations, and finds them paid for.
    """

    def __init__(
        self, task: TaskLike, data: Data, config: EvolutionConfig, history: History, run: AsyncRun
    ) -> None:
        self._data = data
        self._config = config
        self._history = history
        self._run = run
        self._outage_watch = OutageWatch()
        self._evaluator = Evaluator(task.evaluate, data, config, history, run, self._outage_watch)
        self._reflector = Reflector(task.propose, config.reflection_timeout_seconds, run)
        self._perfect_score: float | None = config.perfect_score
        if self._perfect_score is None:
            self._perfect_score = getattr(task, "perfect_score", None)

    async def evolve(self) -> None:
        history, outage_watch = self._history, self._outage_watch
        if history.best is None:
            await self._score_seed()
        while not self._run.poll():
            number = len(history.records) + 1
            outage_watch.begin_iteration()
            fields = await self._iterate(number)
            record = IterationRecord(
                iteration_number=number, failed_evaluations=len(history.failures), **fields
            )
            outage = outage_watch.end_iteration(record)
            history.close(record)
            await self._run.record(record, candidates_count=len(history.pool.members))
            if outage is not None:
                history.note_outage(outage_watch.streak)
                raise outage

    @property
    def _best(self) -> Candidate:
        assert self._history.best is not None
        return self._history.best

    async def _score_seed(self) -> None:
        history = self._history
        scores = await self._evaluator.scores(draft(history.seed), self._data.val_rows)
        check_baseline(scores, history.failures)
        history.rank(history.seed, scores)
        history.close(None)
        await self._run.baseline(self._best.score)

    async def _iterate(self, number: int) -> Fields:
        history, config = self._history, self._config
        if history.proposal is not None:  # Paid for by an earlier attempt.
            return await self._try_proposal(history.proposal)
        rng = random.Random(f"{config.seed} iteration {number}")
        if self._merge_is_due() and (merge := find_merge(history.pool, history.tried, rng)):
            return await self._try_merge(merge, rng)

        parent = history.pool.sample(rng) if config.candidate_selector == "pareto" else self._best
        component = list(history.seed)[(number - 1) % len(history.seed)]
        rows = self._data.minibatch(number, config.reflection_minibatch_size)
        trials = await self._evaluator.trials(parent, rows)
        origin = {"evolved_component": component, "parent_ids": (parent.id,)}
        if self._perfect_score is not None:
            mean = history.mean([trial.score for trial in trials])
            if mean >= self._perfect_score:
                return origin | _skipped("minibatch_perfect", score=mean, rows_evaluated=len(rows))
        text = await self._reflector.reflect(component, parent, trials)
        if not isinstance(text, str):
            return origin | text._asdict()
        history.add_proposal(proposal := Proposal(parent.id, component, rows, text))
        return await self._try_proposal(proposal)

    async def _try_proposal(self, proposal: Proposal) -> Fields:
        history = self._history
        parent = history.pool.members[proposal.parent_id]
        child = draft({**parent.components, proposal.component: proposal.text})
        origin = {
            "candidate_id": child.id,
            "component_text": proposal.text,
            "evolved_component": proposal.component,
            "parent_ids": (parent.id,),
        }
        if (reason := await self._objection(proposal)) is not None:
            return origin | _skipped("proposal_rejected", rejection_reason=reason)
        if known := history.pool.members.get(child.id):
            return origin | _skipped("duplicate", score=known.score)
        if self._config.reflection_minibatch_size is not None:
            before = await self._evaluator.mean(parent, proposal.rows)
            after = await self._evaluator.mean(child, proposal.rows)
            if after <= before:
                count = len(proposal.rows)
                return origin | _skipped("minibatch_rejected", score=after, rows_evaluated=count)
        return origin | await self._validate(child)

    def _merge_is_due(self) -> bool:
        """After each mutation that reached the pool, as that is when the frontier has news."""
        if not (self._config.use_merge and self._history.records):
            return False
        last = self._history.records[-1]
        return last.skip_reason is None and len(last.parent_ids) == 1

    async def _try_merge(self, merge: Merge, rng: random.Random) -> Fields:
        origin = {
            "candidate_id": merge.child.id,
            "parent_ids": tuple(parent.id for parent in merge.parents),
        }
        if (size := self._config.reflection_minibatch_size) is not None:
            # It is tried on validation rows, on which the parents' scores are already known.
            val_rows = self._data.val_rows
            places = rng.sample(range(len(val_rows)), min(size, len(val_rows)))
            before = max(
                self._history.mean([parent.row_scores[place] for place in places])
                for parent in merge.parents
            )
            after = await self._evaluator.mean(merge.child, [val_rows[place] for place in places])
            if after < before:
                count = len(places)
                return origin | _skipped("minibatch_rejected", score=after, rows_evaluated=count)
        return origin | await self._validate(merge.child)

    async def _validate(self, child: Draft) -> Fields:
        scores = await self._evaluator.scores(child, self._data.val_rows)
        score = self._history.mean(scores)
        accepted = score > self._best.score + self._config.min_improvement_threshold
        # In the pool, an outage's scores would stand for good. Left out, it can be tried again.
        if accepted or not mostly_failed(scores):
            self._history.rank(child.components, scores)
        return {"score": score, "accepted": accepted, "rows_evaluated": len(scores)}

    async def _objection(self, proposal: Proposal) -> str | None:
        if (validator := self._config.proposal_validator) is None:
            return None
        reason = await call_isolated(validator, proposal.component, proposal.text)
        if not isinstance(reason, str | None):
            raise ConfigurationError(
                f"proposal_validator should return a reason or None, not {type(reason).__name__}"
            )
        return reason


def _skipped(reason: SkipReason, **fields: object) -> Fields:
    return {"skip_reason": reason, **fields}
