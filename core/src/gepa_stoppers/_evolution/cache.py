"""The evaluations that a run has paid for, and what they and its reflections cost."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from .._journal.lines import Fact
from .._json import nearest_json
from .._protocol import NOTHING, Usage
from .._run import RunDir
from .testset import HeldOut

Pair = tuple[str, int]
"""A candidate's id and a row."""

_DETAILS = ("output", "feedback", "trace")


class Outcome(NamedTuple):
    score: float | None
    """None if the evaluation failed. Its error is then the feedback."""
    output: Any = None
    feedback: str | None = None
    trace: Any = None
    offset: int | None = None
    """Where the journal has the three fields above, if they are not held here."""


def as_fact(candidate_id: str, row: int, outcome: Outcome) -> Fact:
    fact = {"type": "evaluated", "candidate_id": candidate_id, "row": row, "score": outcome.score}
    for name in _DETAILS:
        if (value := getattr(outcome, name)) is not None:
            fact[name] = nearest_json(value)
    return fact


def in_brief(fact: Fact, offset: int) -> Outcome:
    """Outputs and traces can be large, and few are ever wanted again, so they stay on disk."""
    if fact["score"] is None:
        return Outcome(None, feedback=fact.get("feedback"))
    return Outcome(fact["score"], offset=None if fact.keys().isdisjoint(_DETAILS) else offset)


def in_full(fact: Fact) -> Outcome:
    return Outcome(fact["score"], *map(fact.get, _DETAILS))


Kind = Literal["evaluation", "reflection"]
REFLECTIONS, TEST = "reflections", "test"
"""Accounts. Each candidate has one too, under its id, for its evaluations outside the test."""


class Costs:
    """What evaluations and reflections have used, to predict what later ones will."""

    def __init__(self, write: Callable[[Fact], object]) -> None:
        self._cheapest: dict[Kind, Usage] = {}
        self._refused: dict[Kind, Usage] = {}
        self._totals: defaultdict[str, Usage] = defaultdict(Usage)
        self._write = write

    def add(self, account: str, usage: Usage) -> None:
        self._totals[account] += Usage(1, usage.tokens, usage.cost)
        kind: Kind = "reflection" if account == REFLECTIONS else "evaluation"
        if usage.tokens or usage.cost:  # A free one was a cache hit, or a part of another's batch.
            known = self._cheapest.get(kind, usage)
            tokens, cost = min(known.tokens, usage.tokens), min(known.cost, usage.cost)
            self._cheapest[kind] = Usage(0, tokens, cost)
        self._refused.pop(kind, None)

    def add_reflection(self, usage: Usage) -> None:
        if usage != NOTHING:
            self._write({"type": "reflected", **usage_as_json(usage)})
            self.add(REFLECTIONS, usage)

    def add_refusal(self, kind: Kind, need: Usage) -> None:
        """A limit has refused a piece of work part of the way in, which showed what it needs."""
        self._write({"type": "refused", "work": kind, **usage_as_json(need)})
        self._refused[kind] = need

    def least(self, kind: Kind) -> Usage:
        """With less than this left, the next piece of work has no hope of finishing."""
        return self._refused.get(kind) or self._cheapest.get(kind, NOTHING)

    def knows(self, account: str) -> bool:
        return account in self._totals

    def mean(self, account: str) -> Usage:
        total = self._totals.get(account)
        return NOTHING if total is None else scaled(total, 1 / total.evaluations)


def scaled(usage: Usage, factor: float) -> Usage:
    """Its tokens and cost only."""
    return Usage(0, round(usage.tokens * factor), usage.cost * factor)


def most(*usages: Usage) -> Usage:
    """Their tokens and cost only."""
    return Usage(0, max(each.tokens for each in usages), max(each.cost for each in usages))


def usage_as_json(usage: Usage) -> Fact:
    return {name: value for name in ("tokens", "cost") if (value := getattr(usage, name))}


def read_usage(fact: Fact) -> Usage:
    return Usage(0, fact.get("tokens", 0), fact.get("cost", 0.0))


class EvaluationCache:
    """A score stands for good. A failure stands only for its iteration, and is then tried again."""

    def __init__(self) -> None:
        self.run_dir: RunDir | None = None
        """Set while it is open."""
        self.read_at: Callable[[int], Fact] | None = None
        """Reads a fact of the journal, for an outcome whose details were left there."""
        self.costs = Costs(self.write)
        self.held_out = HeldOut()
        self.lowest_score, self.highest_score = math.inf, -math.inf
        self.failure_count = 0
        self.recent_failures = 0
        """How many there have been in the iteration in progress, retries included."""
        self.failures: dict[Pair, Outcome] = {}
        """Those of them that stand."""
        self.errors: dict[Pair, str] = {}
        """The last of each pair that has ever failed."""
        self.test_failures: Counter[Pair] = Counter()
        self._outcomes: defaultdict[str, dict[int, Outcome]] = defaultdict(dict)
        self._retried: set[Pair] = set()
        self._round = 0
        self._last_failure: tuple[int, Pair, str] | None = None

    @property
    def last_failure(self) -> str | None:
        return self._last_failure[-1] if self._last_failure else None

    def unpaid(self, candidate_id: str, rows: Sequence[int]) -> list[int]:
        known = self._outcomes[candidate_id]
        return [row for row in rows if row not in known]

    def outcome(self, candidate_id: str, row: int) -> Outcome | None:
        return self._outcomes[candidate_id].get(row)

    def outcomes(self, candidate_id: str, rows: Sequence[int]) -> list[Outcome]:
        known = self._outcomes[candidate_id]
        return [known[row] for row in rows]

    def scores(self, candidate_id: str, rows: Sequence[int]) -> list[float | None]:
        """None for a row that is unpaid, or has failed."""
        known = self._outcomes[candidate_id]
        return [known[row].score if row in known else None for row in rows]

    def in_full(self, outcome: Outcome) -> Outcome:
        if self.read_at is None or outcome.offset is None:
            return outcome
        return in_full(self.read_at(outcome.offset))

    def add(self, candidate_id: str, row: int, outcome: Outcome, usage: Usage) -> None:
        if self.run_dir is not None:
            fact = as_fact(candidate_id, row, outcome) | usage_as_json(usage)
            outcome = in_brief(fact, self.run_dir.write(fact))
        self._outcomes[candidate_id][row] = outcome
        if outcome.score is None:
            self.failures[candidate_id, row] = outcome
            self.recent_failures += 1
            self._count_failure((candidate_id, row), outcome.feedback)
        else:
            self.costs.add(TEST if row in self.held_out.rows else candidate_id, usage)
            self.lowest_score = min(self.lowest_score, outcome.score)
            self.highest_score = max(self.highest_score, outcome.score)

    def allow_retry(self, candidate_id: str, rows: Sequence[int]) -> None:
        """Make these rows' failures unpaid again, but each only once in an iteration."""
        for pair in ({(candidate_id, row) for row in rows} & self.failures.keys()) - self._retried:
            self._retried.add(pair)
            del self.failures[pair], self._outcomes[candidate_id][pair[1]]

    def forget_failures(self) -> None:
        for candidate_id, row in self.failures:
            del self._outcomes[candidate_id][row]
        self.failures.clear()
        self._retried.clear()
        self.recent_failures = 0

    def end_iteration(self) -> None:
        self.forget_failures()
        self._round += 1

    def use_testset(self, held_out: HeldOut) -> None:
        """A resumed run may have gained one, or lost it."""
        if held_out != self.held_out:
            rows = [held_out.rows.start, held_out.rows.stop]
            self.write({"type": "testset", **held_out._asdict(), "rows": rows})
            self.held_out = held_out

    def write(self, fact: Fact) -> None:
        if self.run_dir is not None:
            self.run_dir.write(fact)

    def apply(self, fact: Fact, offset: int) -> None:
        match fact["type"]:
            case "evaluated" if fact["score"] is None:
                # Counted but not kept: whatever ended the attempt may have caused it.
                self._count_failure((fact["candidate_id"], fact["row"]), fact.get("feedback"))
            case "evaluated":
                outcome = in_brief(fact, offset)
                self.add(fact["candidate_id"], fact["row"], outcome, read_usage(fact))
            case "reflected":
                self.costs.add_reflection(read_usage(fact))
            case "refused":
                self.costs.add_refusal(fact["work"], read_usage(fact))
            case "testset":
                rows = range(*fact["rows"])
                perfect, inputs = fact.get("perfect_score"), fact.get("inputs", list(rows))
                self.use_testset(HeldOut(rows, fact["left_out"], perfect, inputs))

    def _count_failure(self, pair: Pair, error: str | None) -> None:
        self.failure_count += 1
        self.errors[pair] = error or ""
        if pair[1] in self.held_out.rows:
            self.test_failures[pair] += 1
        # Within an iteration the pair decides, so that the order in which rows end does not.
        failure = (self._round, pair, error or "")
        self._last_failure = max(failure, self._last_failure or failure)
