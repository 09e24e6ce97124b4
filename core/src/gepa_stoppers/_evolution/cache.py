"""The evaluations that a run has paid for."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from .._journal.lines import Fact
from .._protocol import Usage
from .._supervisor import RunDir
from .costs import TEST, Costs, read_usage, usage_as_json
from .held_out import HeldOut
from .outcome import Outcome, Pair, as_fact, in_brief, in_full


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
