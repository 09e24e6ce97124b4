"""The scorers of release 0.1.0, for a run that it began. Never change what they accept."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from .._text import as_text
from . import json_fields, text
from .text import Case, Match

_NUMBER = re.compile(
    r"""(?<![A-Za-z\d.])  # Not the 2 of H2O, nor the dash of 10-12.
    (?P<sign>-\\?[$€£]?)?
    (?P<value>
        \d{1,100}/0*[1-9]\d{0,100}
        | (?: (?:\d{1,3}(?:,\d{3}){1,30}(?!\d) | \d{1,100}) (?:\.\d{1,100})? | \.\d{1,100} )
          (?:[eE][-+]?\d{1,3}(?!\d))?
    )""",
    re.VERBOSE,
)
# How LaTeX and typesetting write parts of a number, and what each means.
_SPELLINGS = {
    r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}": r"\1/\2",
    r"(?<=\d)(?:\{,\}|,?\\[,!]|[\N{THIN SPACE}\N{NARROW NO-BREAK SPACE}])(?=\d{3})": ",",
    r"[\N{MINUS SIGN}\N{EN DASH}]": "-",
    r"\^\{?-?\d+|\.{3}": " ",  # An exponent, as of a unit, is not the answer.
}
_CONCLUSIONS = [
    re.compile(rf"\b(?:{words})\W{{0,4}}(?:is\b|:)(?! not\b)", re.IGNORECASE)
    for words in ("answer", "choice|option|label")
]
_LETTERS = "abcdefghij"


class Exact(text.Exact):
    def accepts(self, output: str, case: Case) -> bool:
        return _folded(output) in map(_folded, [*case.answers, as_text(case.expected)])


class Contains(text.Contains):
    def accepts(self, output: str, case: Case) -> bool:
        answers = [*case.answers, as_text(case.expected)]
        return any(_folded(answer) in _folded(output) for answer in answers)


class Number(Match):
    demand = "end on the number that this ends on"

    def accepts(self, output: str, case: Case) -> bool:
        number = _last_number(output)
        return number is not None and number in map(_last_number, case.answers)


class Choice(Match):
    demand = "choose"

    def prepare(self, cases: Sequence[Case]) -> None:
        counts = Counter(_bare(answer) for case in cases for answer in case.answers)
        self._labels = {label for label, count in counts.items() if count > 1}

    def accepts(self, output: str, case: Case) -> bool:
        right = set(map(_bare, case.answers))
        choices = right | self._labels | set(() if right.isdisjoint(_LETTERS) else _LETTERS)
        if _bare(output) in choices:
            return _bare(output) in right
        for *reasons, conclusion in (marker.split(output) for marker in _CONCLUSIONS):
            # Here a first letter is a choice, though elsewhere it might be prose.
            letter = re.match(r"\W*([A-Z]\b(?!['\u2019])|[a-z](?! ?\w))", conclusion)
            if reasons and letter and _bare(letter[1]) in choices:
                return _bare(letter[1]) in right
            if reasons and (named := _choices_in(conclusion, choices)):
                return _bare(named[0][0]) in right
        if not (named := _choices_in(output, choices)):
            return False
        opens_with_one = not any(map(str.isalnum, output[: named[0].start()]))
        return _bare(named[0 if opens_with_one else -1][0]) in right


class JsonFields(json_fields.JsonFields):
    def answer_in(self, output: str, wanted: dict[str, Any]) -> dict[str, Any] | None:
        return json_fields.likeliest_object(output, wanted)

    def field_of(self, value: Any, path: json_fields.Path) -> Any:
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def is_right(self, given: Any, wanted: Any, name: str) -> bool:
        return bool(json_fields.plain(given) == json_fields.plain(wanted))


SCORERS: dict[str, type[Match]] = {
    "exact": Exact,
    "contains": Contains,
    "number": Number,
    "choice": Choice,
    "json": JsonFields,
}


def _folded(text: str) -> str:
    return text.strip().casefold()


def _bare(choice: str) -> str:
    """So that (B), B) and **B.** are all the choice b."""
    return choice.strip(" \t\r\n()[]*`\"'.:").lower() or choice.strip().lower()


def _choices_in(text: str, choices: set[str]) -> list[re.Match[str]]:
    def spelling(choice: str) -> str:
        if len(choice) > 1 or not choice.isalpha():
            return f"(?i:{re.escape(choice)})"
        # A small letter, and A or I before a word, is prose unless brackets mark it out.
        prose = r"(?!['\u2019]| (?!is\b|because\b|since\b)[a-z])" if choice in "ai" else ""
        return rf"{choice.upper()}{prose}|{choice}(?=\))"

    longest_first = sorted(choices, key=len, reverse=True)
    any_choice = "|".join(map(spelling, longest_first))
    return list(re.finditer(rf"(?<!\w)(?<!\bnot )(?<!\bnot \()(?:{any_choice})(?!\w)", text))


def _last_number(text: str) -> Fraction | None:
    for spelling, meaning in _SPELLINGS.items():
        text = re.sub(spelling, meaning, text)
    if not (numbers := list(_NUMBER.finditer(text))):
        return None
    return Fraction(numbers[-1]["value"].replace(",", "")) * (-1 if numbers[-1]["sign"] else 1)
