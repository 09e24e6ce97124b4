"""Tells when the seed scores so badly that the setup, and not the instruction, may be at fault."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from gepa_stoppers import Trial

from .._multiple_choice import lettered_options
from .._text import as_text, clipped
from .selection import are_labels
from .text import Case, Contains

_NEXT_TO_NOTHING = 0.05
_ENOUGH_TO_IGNORE_A_LUCKY_ONE = 10


def baseline_warning(trials: Sequence[Trial], cases: Sequence[Case]) -> str | None:
    """`cases` are the trials' examples. Scores are from 0 to 1."""
    total, count, chance = sum(trial.score for trial in trials), len(trials), _chance(cases)
    mean, error = total / count, math.sqrt(chance * (1 - chance) / count)
    if mean < chance / 2 and mean < chance - 2 * error:
        how = f"{mean:.2g}, far below the {chance:.2g} that guessing would get,"
    elif mean <= _NEXT_TO_NOTHING or (total <= 1 and count >= _ENOUGH_TO_IGNORE_A_LUCKY_ONE):
        how = f"{mean:.2g}"
    else:
        return None
    told = f"The seed scored {how} on {count:,} example{'s' * (count > 1)}, so check the scorer."
    pairs = zip(trials, cases, strict=True)
    misses = [(str(t.output), case) for t, case in pairs if t.score < 1 and t.feedback is not None]
    if not misses:  # The run keeps no examples, so none may be logged.
        return told
    output, case = misses[0]
    wanted = "" if case.expected is None else f" where {_brief(case.expected)} was expected"
    return f"{told} One output was {_brief(output)}{wanted}. {_advice(misses)}".strip()


def _chance(cases: Sequence[Case]) -> float:
    """What a guess would score, or 0 if there is nothing to choose from."""
    if all(counts := [len(lettered_options(case.question)) for case in cases]):
        return fmean(1 / count for count in counts)
    return 1 / len({case.answers[0] for case in cases}) if are_labels(cases) else 0.0


def _advice(misses: Sequence[tuple[str, Case]]) -> str:
    most = len(misses) / 2
    if sum(Contains().accepts(output, case) for output, case in misses) > most:
        return 'Most outputs have the expected text among other words, as "contains" allows.'
    if sum(any(mark in case.answers[0] for mark in "|;") for _, case in misses) > most:
        return "If a cell has several accepted answers, set answer_separator."
    if all(len(case.answers[0]) <= 2 and case.answers[0].isdigit() for _, case in misses):
        return "If the expected numbers stand for options or names, set options_key or labels."
    return ""


def _brief(value: object) -> str:
    """As a repr, since the text may come from a model and go to a terminal."""
    return repr(clipped(as_text(value), 200))
