"""Fills the template. Jinja escapes every value but the charts, which ElementTree has escaped."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import NamedTuple

import jinja2

from gepa_stoppers import EvolutionResult, IterationRecord, Limit, RecordedRun

from .._summary import UNTESTED, counted, dollars, duration, remarks_on, standing
from . import charts, scores
from .diff import compare
from .lineage import Lineage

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
# A browser would hide or drop these, so each is shown as its Unicode picture.
_CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}


class Outcome(NamedTuple):
    """One way that iterations went."""

    label: str
    iterations: int
    reasons: list[tuple[str, int]]
    """The commonest, each with its count."""


def render(run: RecordedRun, name: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    evolution = run.result if isinstance(run.result, EvolutionResult) else None
    original_score = evolution.original_score if evolution else None
    digits = scores.telling_digits(original_score, run.result.final_score)
    score = partial(scores.score, digits=digits)
    environment.filters.update(
        score=score,
        grouped="{:,}".format,
        counted=counted,
        dollars=dollars,
        duration=duration,
        standing=standing,
    )
    lineage = Lineage(run) if run.best and run.states else None
    page = environment.get_template("report.html").render(
        name=name,
        run=run,
        result=run.result,
        limits=[(limit, _fired(limit, run)) for limit in run.limits],
        evolution=evolution,
        test=evolution and evolution.test,
        remarks_on=remarks_on,
        untested=UNTESTED,
        outcomes=evolution and _outcomes(evolution),
        lineage=lineage,
        charts=lineage and charts.draw(run, lineage, score),
        compare=compare,
    )
    return page.translate(_CONTROL_PICTURES)


def _fired(limit: Limit, run: RecordedRun) -> bool:
    """Stoppers that share a name are told apart by what they said."""
    said = [cause.reason for cause in run.result.stopped_by if cause.name == limit.name]
    namesakes = sum(other.name == limit.name for other in run.limits)
    return len(said) >= namesakes or limit.explanation in said


def _outcomes(result: EvolutionResult) -> list[Outcome]:
    groups: dict[str, list[IterationRecord]] = {}
    for record in result.iteration_history:
        reason = record.skip_reason
        label = "Found a new best" if record.accepted else _OUTCOMES.get(reason, str(reason))
        groups.setdefault(label, []).append(record)
    outcomes = []
    for label, records in groups.items():
        reasons = Counter(filter(None, (record.rejection_reason for record in records)))
        outcomes.append(Outcome(label, len(records), reasons.most_common(3)))
    return sorted(outcomes, key=lambda outcome: -outcome.iterations)
