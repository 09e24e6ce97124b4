"""Finds the labels in a data set, for the split and for the scores by label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

_COLUMNS = ("expected", "label")
_LONGEST = 100


def labels_of(examples: Sequence[object]) -> list[str] | None:
    """Each example's, unless their answers are free text: long, or mostly each its own."""
    labels = [_answer(example) for example in examples]
    counts = Counter(labels)
    shared = sum(count for count in counts.values() if count > 1)
    are_short = all(0 < len(label) <= _LONGEST for label in counts)
    return labels if len(counts) > 1 and are_short and shared > len(labels) / 2 else None


def _answer(example: object) -> str:
    fields = example if isinstance(example, Mapping) else {}
    return next((str(fields[name]) for name in _COLUMNS if name in fields), "")
