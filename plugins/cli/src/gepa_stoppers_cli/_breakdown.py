"""What a mean score hides: how each label did, and the replies that a scorer could not read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from gepa_stoppers import RecordedExample, Trial

from ._labels import labels_of


class LabelScore(NamedTuple):
    label: str
    set: str
    examples: int
    seed: float
    best: float


class Undecided(NamedTuple):
    seed: int
    best: int
    examples: int
    reply: str
    """One of them, and the best's if it has any."""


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


def is_undecided(trial: Trial | None) -> bool:
    return trial is not None and (trial.feedback or "").startswith("Undecided")


def undecided(examples: Sequence[RecordedExample]) -> Undecided | None:
    scored = [(each.seed, each.best) for each in examples if each.seed and each.best]
    seed, best = ([pair[side] for pair in scored if is_undecided(pair[side])] for side in (0, 1))
    if not (seed or best):
        return None
    return Undecided(len(seed), len(best), len(scored), (best or seed)[0].output or "")
