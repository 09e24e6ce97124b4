"""All that an evolution has learned and paid for."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._journal.lines import Fact
from .._journal.writer import Journal
from .._results import Result
from .outcome import Outcome, Pair, as_fact, in_brief, in_full
from .pool import Candidate, Pool, draft
from .result import EvolutionResult, IterationRecord


class Proposal(NamedTuple):
    parent_id: str
    component: str
    rows: Sequence[int]
    text: str


class History:
    """With a journal, all that is learned is written there, and `apply` learns it again."""

    def __init__(self, seed: Mapping[str, str], failure_score: float = 0.0) -> None:
        self.seed = dict(seed)
        self.failure_score = failure_score
        self.journal: Journal | None = None
        self.pool = Pool()
        self.best: Candidate | None = None
        self.records: list[IterationRecord] = []
        self.tried: set[str] = set()
        self.failures: dict[Pair, Outcome] = {}
        """Of the iteration in progress only. A later one tries those pairs again."""
        self.proposal: Proposal | None = None
        """Of the iteration in progress."""
        self.lowest_score = math.inf
        self.failure_count = 0
        self._last_failure: tuple[int, Pair, str] | None = None
        self._outcomes: defaultdict[str, dict[int, Outcome]] = defaultdict(dict)
        self._ranked: Fact | None = None
        self._rankings: list[tuple[Fact, tuple[str, ...], int]] = []

    def outcomes(self, candidate_id: str) -> Mapping[int, Outcome]:
        """A live view of the rows that need not be paid for now."""
        return self._outcomes[candidate_id]

    def in_full(self, outcome: Outcome) -> Outcome:
        if self.journal is None or outcome.offset is None:
            return outcome
        return in_full(self.journal.read_at(outcome.offset))

    def mean(self, scores: Sequence[float | None]) -> float:
        values, count = self._filled(scores), len(scores)
        try:
            rough = math.fsum(values) / count
            # With its rounding error taken out, equal scores give equal means at any count.
            return rough + math.fsum(values + (-rough,) * count) / count
        except OverflowError:
            return statistics.mean(values)

    def add_outcome(self, candidate_id: str, row: int, outcome: Outcome) -> None:
        if self.journal is not None:
            fact = as_fact(candidate_id, row, outcome)
            outcome = in_brief(fact, self.journal.append(fact))
        self._outcomes[candidate_id][row] = outcome
        if outcome.score is None:
            self.failures[candidate_id, row] = outcome
            self._count_failure((candidate_id, row), outcome.feedback)
        elif outcome.score < self.lowest_score:
            self.lowest_score = outcome.score

    def add_proposal(self, proposal: Proposal) -> None:
        self.proposal = proposal
        self._write({"type": "proposal", **proposal._asdict(), "rows": list(proposal.rows)})

    def rank(self, components: dict[str, str], scores: Sequence[float | None]) -> None:
        """The candidate joins the pool when the baseline or the iteration is closed."""
        self._ranked = {"type": "ranked", "components": components, "scores": scores}
        self._write(self._ranked)

    def close(self, record: IterationRecord | None) -> None:
        """End an iteration, or with None the baseline."""
        if self._ranked is not None:
            origin = (record.parent_ids, record.iteration_number) if record else ((), 0)
            self._rankings.append((self._ranked, *origin))
            candidate = self._admit(self._ranked, *origin)
            if record is None or record.accepted:
                self.best = candidate
        if record is not None:
            self.records.append(record)
            self.tried.add(record.candidate_id or "")
        self._ranked = self.proposal = None
        for candidate_id, row in self.failures:
            del self._outcomes[candidate_id][row]
        self.failures.clear()

    def note_outage(self, iterations: Sequence[int]) -> None:
        self._write({"type": "outage", "iterations": iterations})

    def use_failure_score(self, failure_score: float) -> None:
        """A resumed run may have a new one, and then the candidates that failed are rescored."""
        if failure_score == self.failure_score:
            return
        self._write({"type": "failure_score", "value": failure_score})
        self.failure_score = failure_score
        if any(None in ranked["scores"] for ranked, _, _ in self._rankings):
            self.pool = Pool()
            candidates = [self._admit(*ranking) for ranking in self._rankings]
            self.best = max(candidates, key=lambda candidate: candidate.score)

    def apply(self, fact: Fact, offset: int) -> None:
        match fact["type"]:
            case "evaluated" if fact["score"] is None:
                # Counted but not kept: whatever ended the attempt may have caused it.
                self._count_failure((fact["candidate_id"], fact["row"]), fact.get("feedback"))
            case "evaluated":
                self.add_outcome(fact["candidate_id"], fact["row"], in_brief(fact, offset))
            case "header":
                self.seed = fact["components"]
            case "proposal":
                self.add_proposal(Proposal(*(fact[key] for key in Proposal._fields)))
            case "ranked":
                self.rank(fact["components"], fact["scores"])
            case "failure_score":
                self.use_failure_score(fact["value"])
            case "baseline":
                self.close(None)
            case "iteration":
                record = fact["record"]
                self.close(IterationRecord(**{**record, "parent_ids": tuple(record["parent_ids"])}))
            case "start":
                self._ranked = None

    def summarize(self, result: Result) -> EvolutionResult:
        seed = self.pool.members.get(draft(self.seed).id)
        return EvolutionResult(
            **vars(replace(result, final_score=self.best.score if self.best else None)),
            original_score=seed.score if seed else None,
            evolved_components=dict(self.best.components if self.best else self.seed),
            failed_evaluations=self.failure_count,
            last_failure=self._last_failure[-1] if self._last_failure else None,
            iteration_history=tuple(self.records),
        )

    def _count_failure(self, pair: Pair, error: str | None) -> None:
        self.failure_count += 1
        # Within an iteration the pair decides, so that the order in which rows end does not.
        failure = (len(self.records), pair, error or "")
        self._last_failure = max(failure, self._last_failure or failure)

    def _admit(self, ranked: Fact, parent_ids: tuple[str, ...], iteration: int) -> Candidate:
        components, scores = ranked["components"], ranked["scores"]
        candidate = Candidate(
            draft(components).id,
            components,
            parent_ids,
            iteration,
            self.mean(scores),
            self._filled(scores),
        )
        self.pool.add(candidate)
        return candidate

    def _filled(self, scores: Sequence[float | None]) -> tuple[float, ...]:
        return tuple([self.failure_score if score is None else score for score in scores])

    def _write(self, fact: Fact) -> None:
        if self.journal is not None:
            self.journal.append(fact)
