"""The parts that both searches are made of."""

from __future__ import annotations

import logging
import random
from collections.abc import Sequence
from typing import Any

from .._concurrency.calls import call_isolated
from .._errors import ConfigurationError
from .._run import AsyncRun
from .evaluator import Evaluator
from .examples import fields_of
from .failures import OutageWatch, mostly_failed
from .history import History, Proposal
from .job import Job
from .lookahead import Lookahead
from .pool import Candidate, Draft, Merge, find_merge, rewritten
from .reflector import Reflector
from .result import SkipReason
from .task import Trial

_log = logging.getLogger("gepa_stoppers")

Fields = dict[str, Any]
"""Some of an IterationRecord's fields. A part that ends the iteration gives these."""


class Steps:
    """An iteration's choices depend only on the seed, its number and the history before it.

    So a resumed iteration asks for the same evaluations, and finds them paid for.
    """

    def __init__(self, job: Job, history: History, run: AsyncRun) -> None:
        task, data, config = job.task, job.data, job.config
        self.data = data
        self.config = config
        self.search, self.max_iterations = job.search, job.max_iterations
        self._perfect_score = job.perfect_score
        self.history = history
        self.lookahead = lookahead = Lookahead(history, run)
        self.outage_watch = watch = OutageWatch()
        self.evaluator = Evaluator(task.evaluate, data, config, history, run, lookahead, watch)
        self._reflector = Reflector(task.propose, config.reflection_timeout_seconds, run, lookahead)
        self._check_proposal = getattr(task.propose, "check_proposal", None)
        self._task = task
        self._run = run

    @property
    def best(self) -> Candidate:
        assert self.history.best is not None
        return self.history.best

    @property
    def perfect_score(self) -> float | None:
        """The task's is only its guess, which a higher score disproves. The user's stands."""
        perfect, highest = self._perfect_score, self.history.paid.highest_score
        is_guess = self.config.perfect_score is None
        return None if is_guess and perfect is not None and highest > perfect else perfect

    def rng(self, purpose: str) -> random.Random:
        return random.Random(f"{self.config.seed} {purpose}")

    def check_scorer(self, scores: Sequence[float | None]) -> None:
        """A baseline that scores next to nothing is as a rule a sign that the scorer is wrong."""
        trials, self.evaluator.baseline = self.evaluator.baseline or [], None
        own_check = getattr(self._task, "check_baseline", None)
        if trials and (message := (own_check and own_check(trials)) or self._zero(scores, trials)):
            _log.warning("%s", message)

    def _zero(self, scores: Sequence[float | None], trials: list[Trial]) -> str | None:
        sample = next((trial for trial in trials if trial.output is not None), None)
        can_gain = self.perfect_score is None or self.perfect_score > 0
        if sample is None or any(scores) or not can_gain:
            return None
        message = f"The seed scored 0 on all {len(scores):,} examples, so check the scorer."
        if self.config.keep_examples:
            expected = fields_of(self._task, sample.example).get("expected")
            beside = {"expected answer": expected, "feedback": sample.feedback}
            # As reprs, since the texts come from a model and go to a terminal.
            message += f" One output was {sample.output!r}"
            message += next((f", and its {k} is {v!r}." for k, v in beside.items() if v), ".")
        return message

    def why_complete(self) -> str | None:
        """Why no further iteration could give a better result, if that is so."""
        history, perfect = self.history, self.perfect_score
        if perfect is None:
            return None
        if self.best.score >= perfect:
            return f"the best has a perfect score ({perfect:g}) on the valset"
        was_idle = history.records and history.records[-1].skip_reason == "minibatch_perfect"
        if not was_idle or history.pending.is_waiting:
            return None
        has_choice = self.search == "gepa" and self.config.candidate_selector == "pareto"
        for parent in history.pool.frontier if has_choice else [self.best]:
            scores = history.paid.scores(parent.id, self.data.train_rows)
            if any(score is None or score < perfect for score in scores):
                return None
        return "no training example is left to reflect on: the best is perfect on all of them"

    async def propose(self, number: int, parent: Draft, rows: Sequence[int]) -> Proposal | Fields:
        """Have the next component in turn rewritten, from how the parent does on these rows."""
        history = self.history
        names = list(history.seed.components)
        component = names[(number - 1) % len(names)]
        trials = await self.evaluator.trials(parent, rows)
        origin = {"evolved_component": component, "parent_ids": (parent.id,)}
        if self.perfect_score is not None:
            mean = history.mean([trial.score for trial in trials])
            if mean >= self.perfect_score:
                return origin | skipped("minibatch_perfect", score=mean, rows_evaluated=len(rows))
        text = await self._reflector.reflect(component, parent, trials)
        if not isinstance(text, str):
            return origin | text._asdict()
        history.add_proposal(proposal := Proposal(parent.id, component, rows, text))
        return proposal

    def child_of(self, proposal: Proposal) -> tuple[Draft, Fields]:
        child = rewritten(self._parent(proposal), proposal.component, proposal.text)
        return child, {
            "candidate_id": child.id,
            "component_text": proposal.text,
            "evolved_component": proposal.component,
            "parent_ids": (proposal.parent_id,),
        }

    async def rejection(self, proposal: Proposal, child: Draft) -> Fields | None:
        """None if the child is allowed, is new, and beats its parent on the minibatch."""
        if (reason := await self._objection(proposal)) is not None:
            return skipped("proposal_rejected", rejection_reason=reason)
        if known := self.history.pool.members.get(child.id):
            return skipped("duplicate", score=known.score)
        if self.config.reflection_minibatch_size is not None:
            before = await self.evaluator.mean(self._parent(proposal), proposal.rows)
            after = await self.evaluator.mean(child, proposal.rows)
            if after <= before:
                return skipped("minibatch_rejected", score=after, rows_evaluated=len(proposal.rows))
        return None

    def due_merge(self, rng: random.Random, including: Candidate | None = None) -> Merge | None:
        """After each mutation that reached the pool, as that is when the frontier has news."""
        if self.config.use_merge and self.history.records:
            last = self.history.records[-1]
            if last.skip_reason is None and len(last.parent_ids) == 1:
                return find_merge(self.history.pool, self.history.tried, rng, including)
        return None

    async def merge_rejection(self, merge: Merge, rng: random.Random) -> Fields | None:
        """It is tried on validation rows, on which the parents' scores are already known."""
        if (size := self.config.reflection_minibatch_size) is None:
            return None
        val_rows = self.data.val_rows
        places = rng.sample(range(len(val_rows)), min(size, len(val_rows)))
        before = max(
            self.history.mean([parent.row_scores[place] for place in places])
            for parent in merge.parents
        )
        after = await self.evaluator.mean(merge.child, [val_rows[place] for place in places])
        if after < before:
            return skipped("minibatch_rejected", score=after, rows_evaluated=len(places))
        return None

    async def validate(self, child: Draft) -> Fields:
        """Score it on the whole valset, and add it to the pool."""
        history, val_rows = self.history, self.data.val_rows
        scores = await self.evaluator.scores_with_retry(child, val_rows)
        score = history.mean(scores)
        if self._beats_the_best(score) and history.has_failed_rows(self.best):
            # An outage may have outlasted its retry, and must not be why it loses.
            history.rescore(self.best.id, await self.evaluator.scores(self.best, val_rows))
            self._run.correct_best_score(self.best.score)
        accepted = self._beats_the_best(score)
        # In the pool, an outage's scores would stand for good. Left out, it can be tried again.
        if accepted or not mostly_failed(scores):
            self.rank(child, scores)
        return {"score": score, "accepted": accepted, "rows_evaluated": len(scores)}

    def rank(self, candidate: Draft, scores: Sequence[float | None]) -> None:
        as_scored = getattr(self._task, "as_scored", dict)(dict(candidate.components))
        self.history.rank(candidate.components, scores, dict(as_scored))

    def _beats_the_best(self, score: float) -> bool:
        return score > self.best.score + self.config.min_improvement_threshold

    def _parent(self, proposal: Proposal) -> Draft:
        history = self.history
        return history.pool.members.get(proposal.parent_id) or history.pending.head(self.best)

    async def _objection(self, proposal: Proposal) -> str | None:
        seed_text = self.history.seed.components[proposal.component]
        if self._check_proposal and (flaw := self._check_proposal(seed_text, proposal.text)):
            return str(flaw)
        if (validator := self.config.proposal_validator) is None:
            return None
        reason = await call_isolated(validator, proposal.component, proposal.text)
        if not isinstance(reason, str | None):
            raise ConfigurationError(
                f"proposal_validator should return a reason or None, not {type(reason).__name__}"
            )
        return reason


def origin_of(merge: Merge) -> Fields:
    parent_ids = tuple(parent.id for parent in merge.parents)
    return {"candidate_id": merge.child.id, "parent_ids": parent_ids}


def skipped(reason: SkipReason, **fields: object) -> Fields:
    return {"skip_reason": reason, **fields}
