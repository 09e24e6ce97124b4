"""All that an evolution has learned: its candidates, and how its iterations went."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._journal.lines import Fact
from .._results import Result
from .cache import EvaluationCache
from .pending_steps import PendingSteps
from .pool import Candidate, Draft, Pool, draft
from .result import EvolutionResult, IterationRecord
from .testset import conclude_test


class Proposal(NamedTuple):
    parent_id: str
    component: str
    rows: Sequence[int]
    text: str


class _Ranking(NamedTuple):
    components: dict[str, str]
    scores: Sequence[float | None]
    parent_ids: tuple[str, ...]
    iteration: int


class History:
    """With a journal, all that is learned is written there, and `apply` learns it again."""

    def __init__(self, seed: Mapping[str, str], failure_score: float = 0.0) -> None:
        self.seed: Draft = draft(dict(seed))
        self.failure_score = failure_score
        self.paid = EvaluationCache()
        self.pool = Pool()
        self.best: Candidate | None = None
        self.pending = PendingSteps()
        self.records: list[IterationRecord] = []
        self.as_scored: dict[str, dict[str, str]] = {}
        """By candidate, the texts that the model saw, if the task added to them."""
        self.tried: set[str] = set()
        self.proposal: Proposal | None = None
        """Of the iteration in progress."""
        self.examples: Fact = {"layout": None}
        """The excerpts of the validation and test examples."""
        self._write = self.paid.write
        self._ranked: Fact | None = None
        self._rankings: dict[str, _Ranking] = {}

    def filled(self, scores: Sequence[float | None]) -> tuple[float, ...]:
        return tuple([self.failure_score if score is None else score for score in scores])

    def mean(self, scores: Sequence[float | None]) -> float:
        values, count = self.filled(scores), len(scores)
        try:
            rough = math.fsum(values) / count
            # With its rounding error taken out, equal scores give equal means at any count.
            return rough + math.fsum(values + (-rough,) * count) / count
        except OverflowError:
            return statistics.mean(values)

    def test_scores(self, candidate_id: str) -> dict[int, float | None]:
        """By row, and None for a failure. One that has failed only once is not there yet."""
        paid, rows = self.paid, self.paid.held_out.rows
        return {
            row: score
            for row, score in zip(rows, paid.scores(candidate_id, rows), strict=True)
            if score is not None or paid.test_failures[candidate_id, row] > 1
        }

    def has_failed_rows(self, candidate: Candidate) -> bool:
        return None in self._rankings[candidate.id].scores

    def add_proposal(self, proposal: Proposal) -> None:
        self.proposal = proposal
        self._write({"type": "proposal", **proposal._asdict(), "rows": list(proposal.rows)})

    def rank(
        self, components: dict[str, str], scores: Sequence[float | None], as_scored: dict[str, str]
    ) -> None:
        """The candidate joins the pool when the baseline or the iteration is closed."""
        self._ranked = {"type": "ranked", "components": components, "scores": scores}
        if as_scored != components:
            self._ranked["as_scored"] = self.as_scored[draft(components).id] = as_scored
        self._write(self._ranked)

    def rescore(self, best_id: str, scores: Sequence[float | None]) -> None:
        """For the best, whose failed rows have been tried again."""
        if scores != self._rankings[best_id].scores:
            self._write({"type": "rescored", "candidate_id": best_id, "scores": scores})
            self._rankings[best_id] = self._rankings[best_id]._replace(scores=scores)
            self._rebuild_pool()
            self.best = self.pool.members[best_id]

    def close(self, record: IterationRecord | None) -> None:
        """End an iteration, or with None the baseline."""
        parent_ids: tuple[str, ...] = ()
        if record is not None and self.best is not None:
            # A parent that was never validated is one of the steps from the best.
            members, best_id = self.pool.members, self.best.id
            parent_ids = tuple(each if each in members else best_id for each in record.parent_ids)
            self.pending.follow(record, self.best)
            self.records.append(record)
            self.tried.add(record.candidate_id or "")
        if (ranked := self._ranked) is not None:
            candidate = self._admit(
                _Ranking(ranked["components"], ranked["scores"], parent_ids, len(self.records))
            )
            if record is None or record.accepted:
                self.best = candidate
        self._ranked = self.proposal = None
        self.paid.end_iteration()

    def note_outage(self, iterations: Sequence[int]) -> None:
        self._write({"type": "outage", "iterations": iterations})

    def use_failure_score(self, failure_score: float) -> None:
        """A resumed run may have a new one, and then the candidates that failed are rescored."""
        if failure_score == self.failure_score:
            return
        self._write({"type": "failure_score", "value": failure_score})
        self.failure_score = failure_score
        if any(None in ranking.scores for ranking in self._rankings.values()):
            self._rebuild_pool()
            self.best = max(self.pool.members.values(), key=lambda candidate: candidate.score)

    def apply(self, fact: Fact, offset: int) -> None:
        self.paid.apply(fact, offset)
        match fact["type"]:
            case "header":
                self.seed = draft(fact["components"])
            case "proposal":
                self.add_proposal(Proposal(*(fact[key] for key in Proposal._fields)))
            case "ranked":
                texts = fact["components"]
                self.rank(texts, fact["scores"], fact.get("as_scored") or texts)
            case "rescored":
                self.rescore(fact["candidate_id"], fact["scores"])
            case "failure_score":
                self.use_failure_score(fact["value"])
            case "examples":
                self.examples = fact
            case "baseline":
                self.close(None)
            case "iteration":
                record = fact["record"]
                self.close(IterationRecord(**{**record, "parent_ids": tuple(record["parent_ids"])}))
            case "start":
                self._ranked = None

    def summarize(self, result: Result) -> EvolutionResult:
        seed, best = self.pool.members.get(self.seed.id), self.best
        before = self.test_scores(self.seed.id)
        after = self.test_scores(best.id) if best and best is not seed else before
        test, test_skipped = conclude_test(
            self.paid.held_out, before, after, self.failure_score, result
        )
        return EvolutionResult(
            **vars(replace(result, final_score=best.score if best else None)),
            original_score=seed.score if seed else None,
            evolved_components=dict((best or self.seed).components),
            original_components=dict(self.seed.components),
            failed_evaluations=self.paid.failure_count,
            last_failure=self.paid.last_failure,
            iteration_history=tuple(self.records),
            test=test,
            test_skipped=test_skipped,
        )

    def _rebuild_pool(self) -> None:
        self.pool = Pool()
        for ranking in list(self._rankings.values()):
            self._admit(ranking)

    def _admit(self, ranking: _Ranking) -> Candidate:
        components, scores, parent_ids, iteration = ranking
        candidate = Candidate(
            draft(components).id,
            components,
            parent_ids,
            iteration,
            self.mean(scores),
            self.filled(scores),
        )
        self._rankings[candidate.id] = ranking
        self.pool.add(candidate)
        return candidate
