"""What changed between two texts, word by word."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rapidfuzz.distance import LCSseq

# Each of these is a word by itself: punctuation, and the characters of Chinese and Japanese.
_ALONE = r"!-/:-@\[-^`{-~¡«»¿\u2010-\u205e\u2e80-\u9fff\uff00-\uff65"
_WORDS = re.compile(rf"\s+|[^\s{_ALONE}]+|.")
_SENTENCES = re.compile(r".+?(?:\n|[.!?] |\Z)", re.DOTALL)
_MAX_PIECES = 16_000
"""Comparing two lists of pieces takes one bit for each pair, so 32 MB at this length."""
_MIN_SHARED = 0.3


class Span(NamedTuple):
    kind: Literal["kept", "removed", "added"]
    text: str


def compare(old: str, new: str) -> list[Span]:
    """The kept and removed spans spell `old`, and the kept and added ones spell `new`."""
    changes = list(_changes(old, new, _WORDS))
    shared = sum(len(before) for before, after in changes if before == after)
    if shared < _MIN_SHARED * min(len(old), len(new)):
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
    same = [True, *(before == after for before, after in changes), True]
    for place, (before, after) in enumerate(changes, start=1):
        joins = before == " " and not same[place - 1] and not same[place + 1]
        yield same[place] and not joins, before, after


def _changes(old: str, new: str, unit: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Pairs of what stood and what stands, which are equal where nothing changed."""
    head, before, after, tail = _trimmed(unit.findall(old), unit.findall(new))
    yield head, head
    if max(len(before), len(after)) <= _MAX_PIECES:
        for change in _aligned(before, after):
            refine = unit is _SENTENCES and max(map(len, change)) <= _MAX_PIECES
            yield from _changes(*change, _WORDS) if refine else [change]
    elif unit is _WORDS:
        yield from _changes("".join(before), "".join(after), _SENTENCES)
    else:
        yield "".join(before), "".join(after)
    yield tail, tail


def _aligned(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    old_start = new_start = 0
    for old_end, new_end in [*_matches(old, new), (len(old), len(new))]:
        head, before, after, tail = _trimmed(old[old_start:old_end], new[new_start:new_end])
        kept = tail + "".join(old[old_end : old_end + 1])
        yield from [(head, head), ("".join(before), "".join(after)), (kept, kept)]
        old_start, new_start = old_end + 1, new_end + 1


def _matches(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The places of a longest common subsequence, which difflib cannot find in good time."""
    in_old, in_new = _words_by_place(old), _words_by_place(new)
    old_places, new_places = list(in_old), list(in_new)
    common = LCSseq.editops(list(in_old.values()), list(in_new.values())).as_matching_blocks()
    return [
        (old_places[block.a + step], new_places[block.b + step])
        for block in common
        for step in range(block.size)
    ]


def _words_by_place(pieces: list[str]) -> dict[int, str]:
    """Spaces are left out, lest they outvote words."""
    return {place: piece for place, piece in enumerate(pieces) if not piece.isspace()}


def _trimmed(old: list[str], new: list[str]) -> tuple[str, list[str], list[str], str]:
    """The text that both start with, the pieces in between, and the text that both end with."""
    head = _shared_start(old, new)
    old, new = old[len(head) :], new[len(head) :]
    tail = _shared_start(old[::-1], new[::-1])[::-1]
    return "".join(head), old[: len(old) - len(tail)], new[: len(new) - len(tail)], "".join(tail)


def _shared_start(old: list[str], new: list[str]) -> list[str]:
    pairs = zip(old, new, strict=False)
    return [piece for piece, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
