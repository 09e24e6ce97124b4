"""Selects a scorer: the one that is named or given, or else the one that fits the answers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gepa_stoppers import ConfigurationError, Evaluation

from .._errors import check_arguments
from .._multiple_choice import lettered_options
from .choices import Choice, label_of
from .critic import Critic
from .json_fields import JsonFields, as_object
from .numbers import Number, expects_a_number
from .text import Case, Contains, Exact, Match, Regex

Scorer = Match | Critic | Callable[[str, Any], Any]
SCORERS: dict[str, type[Match]] = {
    "exact": Exact,
    "contains": Contains,
    "number": Number,
    "choice": Choice,
    "json": JsonFields,
}
_NAMES = ", ".join(f'"{name}"' for name in SCORERS)
_MOST_WORDS_IN_A_LABEL = 8
_NEARLY_ALL = 0.9


def named_scorer(name: str, answers: Iterable[Any] = ()) -> Callable[[str, Any], Evaluation]:
    """A built-in scorer, as a function of `(output, expected)`.

    `answers` are all the examples' expected answers, from which "choice" learns its labels.
    """
    if name not in SCORERS:
        raise ConfigurationError(f"there is no scorer {name!r}. The names are {_NAMES}")
    scorer = SCORERS[name]()
    if cases := [Case("", each) for each in answers]:
        scorer.prepare(cases)
    return lambda output, expected: scorer.score(output, Case("", expected))


def as_scorer(given: Any, named: Mapping[str, type[Match]] = SCORERS) -> Scorer:
    match given:
        case str() if given in named:
            return named[given]()
        case re.Pattern():
            return Regex(given)
        case {"regex": pattern, **others} if not others:
            return Regex(pattern)
        case Mapping():
            return Critic(**given)
        case Critic():
            return given
    if not callable(given):
        raise ConfigurationError(
            f'Agent: scorer is {_NAMES}, {{regex = "..."}}, a Critic, or a function of '
            '(output, example). Only a run file can name a function as "FILE.py:NAME".'
        )
    check_arguments(given, "Agent: scorer", "output", "example")
    function: Scorer = given
    return function


def fitting_scorer(cases: Sequence[Case], kept: str | None = None) -> str:
    """The name of the scorer for expected answers like these. It is `kept`, if that can score."""
    are_objects = all(as_object(case.expected) for case in cases)
    if kept and (kept != "json" or are_objects):
        return kept
    if all(map(_names_an_option, cases)):
        return "choice"
    if are_objects:
        return "json"
    if sum(map(expects_a_number, cases)) >= _NEARLY_ALL * len(cases):
        return "number"
    return "choice" if are_labels(cases) else "exact"


def _names_an_option(case: Case) -> bool:
    options = lettered_options(case.question)
    return label_of(case.answers[0]) in map(label_of, [*options, *options.values()])


def are_labels(cases: Sequence[Case]) -> bool:
    """Whether the answers are short, and most are the answer to another question too."""
    counts = Counter({case.question: label_of(case.answers[0]) for case in cases}.values())
    shared = sum(count for count in counts.values() if count > 1)
    are_short = all(len(label.split()) <= _MOST_WORDS_IN_A_LABEL for label in counts)
    return len(counts) > 1 and are_short and shared > counts.total() / 2
