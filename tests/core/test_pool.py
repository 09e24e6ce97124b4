import random
from collections import Counter

import pytest

from gepa_stoppers import Candidate
from gepa_stoppers._evolution.pool import Pool


def pool_of(table):
    pool = Pool()
    for number, scores in enumerate(table):
        pool.add(Candidate(str(number), {}, (), number, sum(scores) / len(scores), tuple(scores)))
    return pool


def frontier_from_scratch(table):
    best = [max(column) for column in zip(*table, strict=True)]
    wins = {
        number: {row for row, score in enumerate(scores) if score == best[row]}
        for number, scores in enumerate(table)
    }
    for number in sorted(wins, key=lambda number: sum(table[number])):
        if wins[number] <= set().union(*(rows for other, rows in wins.items() if other != number)):
            del wins[number]
    return set(wins)


@pytest.mark.parametrize("levels", [2, 4])
def test_the_frontier_is_what_a_look_at_the_whole_pool_gives(levels):
    rng = random.Random(levels)
    for _ in range(200):
        table = [[rng.randrange(levels) for _ in range(8)] for _ in range(rng.randint(1, 15))]
        assert {each.iteration for each in pool_of(table).frontier} == frontier_from_scratch(table)


def test_a_parent_is_the_better_of_two_draws():
    pool, rng = pool_of([[9, 0], [0, 1]]), random.Random(0)  # Each wins one row.
    drawn = Counter(pool.sample(rng).id for _ in range(4000))
    assert drawn["1"] / drawn.total() == pytest.approx(1 / 4, abs=0.03)
