"""What each iteration proposed and spent, and how it went."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from gepa_stoppers import EvolutionResult, IterationRecord, RecordedRun, Stage, StopperState, Usage

_MAX_LISTED = 2000
_OUTCOMES = {
    "minibatch_rejected": "No better on the minibatch",
    "minibatch_perfect": "Nothing to fix on the minibatch",
    "duplicate": "Proposed a known candidate",
    "empty_proposal": "Proposed nothing",
    "proposal_rejected": "Refused by the validator",
    "reflection_timeout": "Reflection timed out",
    "reflection_error": "Reflection failed",
    "validation_deferred": "Better on the minibatch, and built on without a validation",
    "validation_partial": "Better on part of the valset, and built on",
    "validation_abandoned": "Fell behind on the valset, and was given up",
    None: "Validated, but not a new best",
}
_UNSCORED = ("empty_proposal", "proposal_rejected", "reflection_timeout", "reflection_error")


class Iteration(NamedTuple):
    number: int
    record: IterationRecord
    outcome: str
    score: float | None
    parents: list[int]
    """The iterations that made them, with 0 for the seed."""
    texts: dict[str, str]
    """What it proposed, or all of a merge's components. A merge that lost has none on record."""
    after: StopperState


class Outcome(NamedTuple):
    """One way that iterations went."""

    label: str
    iterations: int
    reasons: list[tuple[str, int]]
    """The commonest, each with its count."""


def iterations_of(run: RecordedRun) -> list[Iteration]:
    if not (isinstance(run.result, EvolutionResult) and run.candidates):
        return []
    validated = {candidate.id: candidate.components for candidate in run.candidates}
    made_in: dict[str | None, int] = {run.candidates[0].id: 0}
    iterations = []
    for record in run.result.iteration_history:
        number, reason = record.iteration_number, record.skip_reason
        parents = [made_in[each] for each in record.parent_ids]
        if reason is None or record.candidate_id not in made_in:
            made_in[record.candidate_id] = number
        if record.evolved_component is None:
            texts = validated.get(record.candidate_id or "", {})
        else:
            texts = {record.evolved_component: record.component_text}
        iterations.append(
            Iteration(
                number,
                record,
                outcome="Found a new best"
                if record.accepted
                else _OUTCOMES.get(reason, str(reason)),
                score=None if reason in _UNSCORED else record.score,
                parents=parents,
                texts={name: text for name, text in texts.items() if text},
                after=run.states[number],
            )
        )
    return iterations


def to_list(iterations: list[Iteration]) -> list[Iteration]:
    """As many as a page lists: new bests before the others, and the latest of each first."""
    ranked = sorted(iterations, key=lambda each: (each.record.accepted, each.number), reverse=True)
    return ranked[:_MAX_LISTED]


def stages_of(run: RecordedRun, listed: list[Iteration]) -> list[Stage]:
    """Stages that add up to the run's totals. Iterations that are not listed share the last one."""
    numbers = {None, *(each.number for each in listed)}
    others = [each.usage for each in run.stages if each.iteration not in numbers]
    stages = [each for each in run.stages if each.iteration in numbers]
    return [*stages, Stage("iteration", None, sum(others, Usage()))] if others else stages


def outcomes_of(iterations: list[Iteration]) -> list[Outcome]:
    groups: dict[str, list[IterationRecord]] = {}
    for iteration in iterations:
        groups.setdefault(iteration.outcome, []).append(iteration.record)
    outcomes = []
    for label, records in groups.items():
        reasons = Counter(filter(None, (record.rejection_reason for record in records)))
        outcomes.append(Outcome(label, len(records), reasons.most_common(3)))
    return sorted(outcomes, key=lambda outcome: -outcome.iterations)
