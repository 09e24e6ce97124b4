"""Cuts a valset and a testset out of one data set."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from gepa_stoppers import ConfigurationError

from .._labels import labels_of
from .tasks import inputs_of

Sets = dict[str, list[Any]]
"""The trainset, and any valset and testset, under those names."""
Group = list[int]
"""The rows that have one input."""

_MIN_EXAMPLES = {"test": 2, "val": 1}
_MIN_TO_SPLIT = 50
_DEFAULT_SHARE = 0.2
# Each candidate is paid for on the whole valset, but only the seed and the best on the testset.
_DEFAULT_MAX = {"val": 200, "test": 400}
_MOST_ROUNDING = 0.05
"""The share of a set that rare labels may take beyond their due, so that it has every label."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def split(sets: Sets, shares: object, task: object) -> Sets:
    """`shares` is the run file's `split`, or None. Equal inputs stay together."""
    examples = sets["trainset"]
    if shares is None and len(sets) == 1 and len(examples) >= _MIN_TO_SPLIT:
        share = round(_DEFAULT_SHARE * len(examples))
        cut = _cut(examples, {name: min(share, most) for name, most in _DEFAULT_MAX.items()}, task)
        has_enough = (
            cut["trainset"] and cut["valset"] and len(cut["testset"]) >= _MIN_EXAMPLES["test"]
        )
        return cut if has_enough else sets
    if shares is None or shares is False:
        return sets
    cut = _cut(examples, _sizes(shares, sets), task)
    if not cut["trainset"]:
        raise ConfigurationError(
            f"split: leaves none of the {len(examples):,} examples to train on"
        )
    return sets | cut


def split_as_released(sets: Sets, shares: object) -> Sets:
    """As release 0.1.0 did, for a run that it began."""
    if not shares:
        return sets
    examples, chosen = sets["trainset"], {}
    texts = [json.dumps(example, sort_keys=True).encode() for example in examples]
    rows = sorted(range(len(examples)), key=lambda row: hashlib.sha256(texts[row]).digest())
    for name, size in reversed(_sizes(shares, sets).items()):
        chosen[f"{name}set"], rows = rows[:size], rows[size:]
    chosen["trainset"] = rows
    return sets | {key: _in_order(examples, each) for key, each in chosen.items()}


def _cut(examples: list[Any], sizes: dict[str, int], task: object) -> Sets:
    left, sets = _groups_by_label(examples, task), {}
    for done, (name, size) in enumerate(sizes.items()):
        rows: list[int] = []
        for group in _spread_evenly(left, size, sets_to_fill=len(sizes) - done + 1):
            if len(rows) + len(group) <= size or not rows:
                rows += group
        taken = set(rows)
        left = [[group for group in groups if group[0] not in taken] for groups in left]
        sets[f"{name}set"] = _in_order(examples, rows)
    rest = (row for groups in left for group in groups for row in group)
    return {"trainset": _in_order(examples, rest), **sets}


def _groups_by_label(examples: list[Any], task: object) -> list[list[Group]]:
    """Shuffled by a hash, since files are often sorted, and `random` may change between Pythons."""
    by_input: dict[str, Group] = defaultdict(list)
    for row, digest in enumerate(inputs_of(task, examples)):
        by_input[digest].append(row)
    groups = [by_input[digest] for digest in sorted(by_input)]
    fields_of = getattr(task, "example_fields", lambda example: example)
    labels = labels_of([fields_of(examples[group[0]]) for group in groups]) or [""] * len(groups)
    by_label: dict[str, list[Group]] = defaultdict(list)
    for label, group in zip(labels, groups, strict=True):
        by_label[label].append(group)
    return [by_label[label] for label in sorted(by_label, key=lambda label: (len(label), label))]


def _spread_evenly(by_label: list[list[Group]], size: int, sets_to_fill: int) -> list[Group]:
    """Orders the groups so that the first `size` rows have the labels in proportion.

    Each label's groups are evenly spaced from 0 to 1. The labels start at offsets that are evenly
    spread too, so that rare ones, taken together, get their share.

    If it hardly changes the proportions, a label that has a group for each set gets one first,
    and keeps its last for the trainset.
    """
    counts = [sum(map(len, groups)) for groups in by_label if len(groups) >= sets_to_fill]
    total = sum(len(group) for groups in by_label for group in groups)
    rounding = sum(max(0, 1 - size * count / total) for count in counts)
    ranked: list[tuple[float, Group]] = []
    for number, groups in enumerate(sorted(by_label, key=len)):
        ranks = [(n + (0.5 + number * _GOLDEN_RATIO) % 1) / len(groups) for n in range(len(groups))]
        if len(groups) >= sets_to_fill and rounding <= _MOST_ROUNDING * size:
            ranks[0], ranks[-1] = 0, 1
        ranked += zip(ranks, groups, strict=True)
    return [group for _, group in sorted(ranked, key=lambda each: each[0])]


def _in_order(examples: list[Any], rows: Iterable[int]) -> list[Any]:
    return [examples[row] for row in sorted(rows)]


def _sizes(shares: object, sets: Sets) -> dict[str, int]:
    if not (isinstance(shares, dict) and shares and shares.keys() <= _MIN_EXAMPLES.keys()):
        raise ConfigurationError(
            "split should have val, test or both, as in {val = 0.2, test = 0.2}, or be false"
        )
    for name, share in shares.items():
        if not (isinstance(share, float) and 0 < share < 1):
            raise ConfigurationError(f"split.{name} should be a share between 0 and 1, such as 0.2")
        if f"{name}set" in sets:
            raise ConfigurationError(f"give {name}set or split.{name}, not both")
    count = len(sets["trainset"])
    return {
        name: max(_MIN_EXAMPLES[name], round(shares[name] * count))
        for name in ("val", "test")
        if name in shares
    }
