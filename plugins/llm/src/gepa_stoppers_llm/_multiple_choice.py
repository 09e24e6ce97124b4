"""The options of a multiple-choice question, and the numbers that stand for them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from string import ascii_uppercase

from gepa_stoppers import ConfigurationError

from ._errors import Warnings

LETTERS = ascii_uppercase
_MOST_MARKERS = 200
_MARKER = r"(?P<opens>\(?)(?P<letter>[A-Za-z])(?P<closes>[.):])\s+"


def with_letters(options: Iterable[str]) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, options, strict=False))


def lettered_options(question: str) -> dict[str, str]:
    """Each option's text by its capital letter. They may be on lines of their own, or run on."""
    for place in (r"(?m)^[ \t*-]*", r"(?<!\S)"):
        markers = list(re.finditer(place + _MARKER, question))[-_MOST_MARKERS:]
        runs = [_run(markers[n:]) for n, each in enumerate(markers) if each["letter"] in "Aa"]
        if len(run := max(reversed(runs), key=len, default=[])) > 1:
            ends = [each.start() for each in run[1:]] + [len(question)]
            texts = (question[each.end() : end] for each, end in zip(run, ends, strict=True))
            first_lines = (text.partition("\n")[0].strip(" ,;") for text in texts)
            return dict(zip(LETTERS, first_lines, strict=False))
    return {}


def first_index(numbered: Sequence[tuple[int, Sequence[str]]], warnings: Warnings) -> int | None:
    """Where some expected numbers count from, each given with its options' texts.

    None if they are no places, since each is the text of an option itself.
    """
    if all(str(number) in texts for number, texts in numbered):
        return None
    fitting = [
        first
        for first in (0, 1)
        if all(0 <= number - first < len(texts) for number, texts in numbered)
    ]
    if not fitting:
        numbers, most = [each for each, _ in numbered], max(len(each) for _, each in numbered)
        raise ConfigurationError(
            f"the expected answers go from {min(numbers)} to {max(numbers)}, which are not places "
            f"among {most} options or labels, counted from 0 or from 1. Remove any unlabelled "
            "rows, or name another scorer"
        )
    if len(fitting) > 1:
        warnings.once(
            "first index",
            "No expected answer is the first option or the last, so they are taken to count "
            "from 0. If they count from 1, write them as letters or names.",
        )
    return fitting[0]


def _run(markers: list[re.Match[str]]) -> list[re.Match[str]]:
    """The first marker, and those that carry on its alphabet in its style."""
    run = markers[:1]
    for marker in markers[1:]:
        is_next = ord(marker["letter"]) == ord(run[-1]["letter"]) + 1
        if is_next and marker.group("opens", "closes") == run[0].group("opens", "closes"):
            run.append(marker)
    return run
