"""What changed between two texts, word by word."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORDS = re.compile(r"\s+|[^\s\u2e80-\u9fff]+|.")
_SENTENCES = re.compile(r".+?(?:\n|[.!?] |\Z)", re.DOTALL)
_MOST_PIECES = 3000
"""difflib's time grows at least with the square of this."""
_LEAST_SHARED = 0.3


class Span(NamedTuple):
    kind: Literal["kept", "removed", "added"]
    text: str


def compare(old: str, new: str) -> list[Span]:
    """The kept and removed spans spell `old`, and the kept and added ones spell `new`."""
    changes = list(_changes(old, new, _WORDS))
    shared = sum(len(before) for before, after in changes if before == after)
    if shared < _LEAST_SHARED * min(len(old), len(new)):
        changes = [(old, new)]  # A rewrite reads better whole than around a stray "the".
    spans = []
    for kept, stretch in itertools.groupby(_marked(changes), key=lambda each: each[0]):
        _, befores, afters = zip(*stretch, strict=True)
        spans.append(Span("kept" if kept else "removed", "".join(befores)))
        spans.append(Span("added", "" if kept else "".join(afters)))
    return [span for span in spans if span.text]


def _marked(changes: list[tuple[str, str]]) -> Iterator[tuple[bool, str, str]]:
    """A lone space between two changes joins them, so that a new phrase is one span."""
    changes = [change for change in changes if any(change)]
    for place, (before, after) in enumerate(changes):
        joins = before == " " and 0 < place < len(changes) - 1
        yield before == after and not joins, before, after


def _changes(old: str, new: str, unit: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Pairs of what stood and what stands, which are equal where nothing changed."""
    head, before, after, tail = _trimmed(unit.findall(old), unit.findall(new))
    yield head, head
    if max(len(before), len(after)) <= _MOST_PIECES:
        matcher = SequenceMatcher(None, before, after)
        for tag, start, end, new_start, new_end in matcher.get_opcodes():
            change = "".join(before[start:end]), "".join(after[new_start:new_end])
            is_short = max(map(len, change)) <= _MOST_PIECES
            refine = unit is _SENTENCES and tag == "replace" and is_short
            yield from _changes(*change, _WORDS) if refine else [change]
    elif unit is _WORDS:
        yield from _changes("".join(before), "".join(after), _SENTENCES)
    else:
        yield "".join(before), "".join(after)
    yield tail, tail


def _trimmed(old: list[str], new: list[str]) -> tuple[str, list[str], list[str], str]:
    """The text that both start with, the pieces in between, and the text that both end with."""
    head = _shared_start(old, new)
    old, new = old[len(head) :], new[len(head) :]
    tail = _shared_start(old[::-1], new[::-1])[::-1]
    return "".join(head), old[: len(old) - len(tail)], new[: len(new) - len(tail)], "".join(tail)


def _shared_start(old: list[str], new: list[str]) -> list[str]:
    pairs = zip(old, new, strict=False)
    return [piece for piece, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
