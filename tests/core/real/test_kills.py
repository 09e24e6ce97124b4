import itertools
import random

import pytest

from tests.core.killing import kill_until_done


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "settings",
    [
        {"max_iterations": 25},
        {"max_iterations": 999, "stop_callbacks": {"max_evaluations": 200}},
        {"max_iterations": 25, "search": "adaptive"},
    ],
    ids=["max_iterations", "max_evaluations", "adaptive"],
)
def test_a_hundred_kills_lose_no_paid_work(settings, tmp_path):
    kills, seeds = 0, itertools.count()
    while kills < 100:
        (folder := tmp_path / str(seed := next(seeds))).mkdir()
        kills += kill_until_done(folder, {**settings, "seed": seed}, random.Random(seed), 25)
