"""Combines what two frontier candidates have learned since their common ancestor."""

from __future__ import annotations

import random
from collections.abc import Container
from typing import NamedTuple

from .pool import Candidate, Draft, Pool, draft

_PAIRS_TO_TRY = 10


class Merge(NamedTuple):
    parents: tuple[Candidate, Candidate]
    child: Draft


def find_merge(
    pool: Pool, tried: Container[str], rng: random.Random, including: Candidate | None
) -> Merge | None:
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
