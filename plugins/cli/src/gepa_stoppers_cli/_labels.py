"""Finds the labels in a data set, and how the seed and the best scored on each."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from gepa_stoppers import RecordedExample

_COLUMNS = ("expected", "label")
_MAX_LENGTH = 100


def labels_of(examples: Sequence[object]) -> list[str] | None:
    """Each example's label, or None if the answers are free text: long, or mostly unique."""
    labels = [_answer(example) for example in examples]
    counts = Counter(labels)
    shared = sum(count for count in counts.values() if count > 1)
    are_short = all(0 < len(label) <= _MAX_LENGTH for label in counts)
    return labels if len(counts) > 1 and are_short and shared > len(labels) / 2 else None


def _answer(example: object) -> str:
    fields = example if isinstance(example, Mapping) else {}
    return next((str(fields[name]) for name in _COLUMNS if name in fields), "")


class LabelScore(NamedTuple):
    label: str
    set: str
    examples: int
    seed: float
    best: float


def scores_by_label(examples: Sequence[RecordedExample]) -> list[LabelScore]:
    """On the testset if it was scored, and else on the valset. The best's lowest come first."""
    scores: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    labels = labels_of([each.fields for each in examples]) or []
    for label, each in zip(labels, examples, strict=False):
        if each.seed and each.best:
            scores[each.set][label].append((each.seed.score, each.best.score))
    chosen = "testset" if "testset" in scores else "valset"
    rows = [
        LabelScore(label, chosen, len(pairs), *map(fmean, zip(*pairs, strict=True)))
        for label, pairs in scores[chosen].items()
    ]
    return sorted(rows, key=lambda row: (row.best, row.label))
