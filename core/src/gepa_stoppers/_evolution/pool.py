"""The candidates that were scored on the valset, their Pareto frontier, and merges along it."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._json import canonical_json

_PAIRS_TO_TRY = 10


@dataclass(frozen=True, eq=False)
class Draft:
    """A version of the components."""

    id: str
    components: dict[str, str]


@dataclass(frozen=True, eq=False)
class Candidate(Draft):
    """A version of the components that was scored on the whole valset."""

    parent_ids: tuple[str, ...]
    """Its nearest ancestors among the candidates."""
    iteration: int
    """0 for the seed."""
    score: float
    row_scores: tuple[float, ...]


def draft(components: dict[str, str]) -> Draft:
    return Draft(hashlib.sha256(canonical_json(components).encode()).hexdigest()[:16], components)


def rewritten(parent: Draft, component: str, text: str) -> Draft:
    return draft({**parent.components, component: text})


Wins = dict[Candidate, int]
"""For each candidate, a bit for each row on which none does better."""


class Pool:
    """Every validated candidate. The frontier is brought up to date by each `add`."""

    def __init__(self) -> None:
        self.members: dict[str, Candidate] = {}
        self._best_by_row: list[float] = []
        self._contenders: Wins = {}
        self._frontier: Wins = {}

    @property
    def frontier(self) -> Sequence[Candidate]:
        return list(self._frontier)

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
        wins = {other: rows & ~taken for other, rows in self._contenders.items()}
        wins[candidate] = won
        self._contenders, self._frontier = _without_dominated(wins)

    def sample(self, rng: random.Random) -> Candidate:
        """The better of two draws from the frontier, each the likelier the more rows it wins.

        A single draw spends much of a budget on weak candidates that hold one lucky row.
        """
        weights = [rows.bit_count() for rows in self._frontier.values()]
        return max(rng.choices(self.frontier, weights, k=2), key=_strength)


def _strength(candidate: Candidate) -> tuple[float, int]:
    return candidate.score, candidate.iteration


def _without_dominated(wins: Wins) -> tuple[Wins, Wins]:
    """The contenders, who win a row that no stronger one does, and the frontier among them.

    From the weakest up, the frontier drops each whose every win is shared by one that remains. A
    contender may come back to it, when a weaker one that shared its wins is dropped.
    """
    own: Wins = {}
    won_by_stronger = 0
    for candidate in sorted(wins, key=_strength, reverse=True):
        if rows := wins[candidate] & ~won_by_stronger:
            own[candidate] = rows
            won_by_stronger |= rows
    contenders = {candidate: wins[candidate] for candidate in reversed(own)}
    frontier, won_by_weaker = {}, 0
    for candidate, rows in contenders.items():
        if own[candidate] & ~won_by_weaker:
            frontier[candidate] = rows
            won_by_weaker |= rows
    return contenders, frontier


class Merge(NamedTuple):
    parents: tuple[Candidate, Candidate]
    child: Draft


def find_merge(
    pool: Pool, tried: Container[str], rng: random.Random, including: Candidate | None
) -> Merge | None:
    """Combine what two frontier candidates have learned since their common ancestor."""
    frontier = pool.frontier
    if len(frontier) < 2 or len(frontier[0].components) < 2:
        return None
    for _ in range(_PAIRS_TO_TRY):
        pair = rng.sample(frontier, 2) if including is None else [rng.choice(frontier), including]
        weaker, stronger = sorted(pair, key=lambda parent: parent.score)
        ancestor = _common_ancestor(pool, weaker, stronger)
        components = {
            name: weaker.components[name] if text == ancestor.components[name] else text
            for name, text in stronger.components.items()
        }
        child = draft(components)
        if child.id not in pool.members and child.id not in tried:
            return Merge((stronger, weaker), child)
    return None


def _common_ancestor(pool: Pool, one: Candidate, other: Candidate) -> Candidate:
    """Along first parents, which all lead back to the seed."""
    while one is not other:
        older, newer = (one, other) if one.iteration < other.iteration else (other, one)
        one, other = older, pool.members[newer.parent_ids[0]]
    return one
