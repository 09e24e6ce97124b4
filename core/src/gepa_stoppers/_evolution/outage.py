"""Tells an outage from bad luck, so that it ends the run and does not become scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._errors import EvolutionError
from .outcome import Outcome, Pair
from .result import IterationRecord

_ITERATIONS = 3


def mostly_failed(scores: Sequence[float | None]) -> bool:
    return 2 * scores.count(None) > len(scores)


def check_baseline(scores: Sequence[float | None], failures: Mapping[Pair, Outcome]) -> None:
    if mostly_failed(scores):
        what = f"{len(failures)} of the baseline's {len(scores)} evaluations failed, such as"
        raise _outage(what, failures[min(failures)].feedback)


def _outage(what: str, cause: str | None) -> EvolutionError:
    return EvolutionError(
        f"{what} with: {str(cause).rstrip('.')}. A run that is resumed tries them again."
    )


class OutageWatch:
    def __init__(self) -> None:
        self.streak: list[int] = []
        self._streak_crashers: set[str] = set()
        self.begin_iteration()

    def begin_iteration(self) -> None:
        self._any_succeeded = False
        self._crashers: dict[str, str | None] = {}

    def saw_evaluation(self, outcome: Outcome) -> None:
        self._any_succeeded |= outcome.score is not None

    def saw_batch(self, candidate_id: str, outcomes: Sequence[Outcome]) -> None:
        """Known rows count too, or retrying one row that always fails would look like an outage."""
        scores = [outcome.score for outcome in outcomes]
        if mostly_failed(scores):
            self._crashers[candidate_id] = outcomes[scores.index(None)].feedback

    def end_iteration(self, record: IterationRecord) -> EvolutionError | None:
        crashers = self._crashers.keys()
        if record.skip_reason in ("reflection_error", "reflection_timeout"):
            cause = record.rejection_reason
        elif self._any_succeeded or not crashers:
            if record.skip_reason != "minibatch_perfect":  # Which says nothing about reflection.
                self.streak.clear()
                self._streak_crashers.clear()
            return None
        elif crashers == {record.candidate_id} and crashers <= self._streak_crashers:
            return None  # The same bad proposal again.
        else:
            cause = next(iter(self._crashers.values()))
        self.streak.append(record.iteration_number)
        self._streak_crashers.update(crashers)
        if len(self.streak) < _ITERATIONS:
            return None
        return _outage(f"{_ITERATIONS} iterations in a row failed, the last", cause)
