"""The candidates that were scored on the valset, and their per-example Pareto frontier."""

from __future__ import annotations

import hashlib
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass

canonical_json = json.JSONEncoder(sort_keys=True).encode


@dataclass(frozen=True, eq=False)
class Draft:
    """A version of the components."""

    id: str
    components: dict[str, str]


@dataclass(frozen=True, eq=False)
class Candidate(Draft):
    """A version of the components that was scored on the whole valset."""

    parent_ids: tuple[str, ...]
    iteration: int
    """0 for the seed."""
    score: float
    row_scores: tuple[float, ...]


def draft(components: dict[str, str]) -> Draft:
    return Draft(hashlib.sha256(canonical_json(components).encode()).hexdigest()[:16], components)


class Pool:
    def __init__(self) -> None:
        self.members: dict[str, Candidate] = {}
        self._best_by_row: list[float] = []
        # For each frontier candidate, a bit for each row on which none does better.
        self._wins: dict[Candidate, int] = {}

    @property
    def frontier(self) -> Sequence[Candidate]:
        return list(self._wins)

    def add(self, candidate: Candidate) -> None:
        self.members[candidate.id] = candidate
        self._best_by_row = best_by_row = self._best_by_row or list(candidate.row_scores)
        won = taken = 0
        for row, score in enumerate(candidate.row_scores):
            if score >= best_by_row[row]:
                won |= 1 << row
                if score > best_by_row[row]:
                    taken |= 1 << row
                    best_by_row[row] = score
        wins = {other: rows & ~taken for other, rows in self._wins.items()}
        self._wins = _without_dominated({**wins, candidate: won})

    def sample(self, rng: random.Random) -> Candidate:
        """A frontier candidate, the likelier the more rows it wins."""
        weights = [rows.bit_count() for rows in self._wins.values()]
        return rng.choices(self.frontier, weights)[0]


def _without_dominated(wins: dict[Candidate, int]) -> dict[Candidate, int]:
    """From the weakest up, drop each candidate whose every win is shared by one that remains."""
    weakest_first = sorted(wins, key=lambda candidate: (candidate.score, candidate.iteration))
    won_by_stronger = [0]
    for candidate in reversed(weakest_first[1:]):
        won_by_stronger.append(won_by_stronger[-1] | wins[candidate])
    kept, won_by_kept = {}, 0
    for candidate in weakest_first:
        if wins[candidate] & ~(won_by_kept | won_by_stronger.pop()):
            kept[candidate] = wins[candidate]
            won_by_kept |= wins[candidate]
    return kept
