"""Tells an outage from bad luck, so that it ends the run and does not become scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._errors import EvolutionError
from .history import Outcome, Pair
from .result import IterationRecord

_ITERATIONS = 3
_ADVICE = "With a run_dir, running again tries again."


def mostly_failed(scores: Sequence[float | None]) -> bool:
    return 2 * scores.count(None) > len(scores)


def check_baseline(scores: Sequence[float | None], failures: Mapping[Pair, Outcome]) -> None:
    if mostly_failed(scores):
        raise EvolutionError(
            f"{len(failures)} of the baseline's {len(scores)} evaluations failed, "
            f"such as with: {_an_error(failures)}. {_ADVICE}"
        )


class OutageWatch:
    def __init__(self) -> None:
        self._streak = 0
        self._crashers: set[str] = set()

    def observe(
        self, record: IterationRecord, evaluations: int, failures: Mapping[Pair, Outcome]
    ) -> EvolutionError | None:
        crashers = {candidate_id for candidate_id, _ in failures}
        if record.skip_reason in ("reflection_error", "reflection_timeout"):
            cause = record.rejection_reason
        elif not failures or evaluations > len(failures):
            if evaluations or record.candidate_id:  # Something worked.
                self._streak = 0
                self._crashers.clear()
            return None
        elif crashers == {record.candidate_id} and crashers <= self._crashers:
            return None  # The same bad proposal again.
        else:
            cause = _an_error(failures)
        self._streak += 1
        self._crashers |= crashers
        if self._streak < _ITERATIONS:
            return None
        return EvolutionError(
            f"{_ITERATIONS} iterations in a row failed, the last with: {cause}. {_ADVICE}"
        )


def _an_error(failures: Mapping[Pair, Outcome]) -> str | None:
    return failures[min(failures)].feedback
