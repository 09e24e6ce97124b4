import math
import sys

import pytest

from gepa_stoppers import CompositeStopper, ConfigurationError, Task
from gepa_stoppers.testing import check_stopper, make_state
from gepa_stoppers_scores import PlateauStopper, RegressionStopper, ScoreThresholdStopper
from tests.core.helpers import Ladder, evolved_sync, names


def fires_at(stopper, scores):
    """The iteration at which a real run with these scores, the baseline's first, is stopped."""
    task = Ladder(scores[1:], seed=str(scores[0]))
    result = evolved_sync(task, stop_callbacks=stopper, max_iterations=len(scores) - 1)
    return result.total_iterations if result.stopped_by else None


def test_a_threshold_fires_when_the_best_score_reaches_it():
    assert fires_at(ScoreThresholdStopper(0.95), [100, 949, 950, 990]) == 2
    assert ScoreThresholdStopper(threshold=-2)(make_state(best_score=-1)) is True


def test_a_threshold_reads_a_mean_and_never_a_sum():
    assert fires_at(ScoreThresholdStopper(0.95), [300, 400]) is None


@pytest.mark.parametrize(
    ("options", "scores", "iteration"),
    [
        ({}, [500, 400, 300, 200, 100], 3),
        ({"window": 2}, [500, 400, 300, 200], 2),
        ({}, [800, 800, 800, 800, 800], None),
        ({}, [500, 100, 200, 600, 700], None),
        ({}, [100, 200, 300, 400, ""], 4),
        ({"window": 1, "min_delta": 0.15}, [500, 400, 300, 100], 3),
    ],
    ids=["cold start", "window", "plateau", "dip", "empty proposal", "min_delta"],
)
def test_regression(options, scores, iteration):
    assert fires_at(RegressionStopper(**options), scores) == iteration


def test_constant_scores_are_no_regression_whatever_the_batch_size():
    task = Task({"a": ""}, lambda candidate, example: 0.1, lambda n, c, t: c[n] + "x")
    assert names(evolved_sync(task, stop_callbacks={"regression": 1}, max_iterations=5)) == []


@pytest.mark.parametrize("order", [1, -1])
def test_regression_keeps_its_history_wherever_it_stands_under_all(order):
    children = [ScoreThresholdStopper(0.95), RegressionStopper(window=3)][::order]
    assert fires_at(CompositeStopper(children, mode="all"), [500, 600, 960, 100, 900]) == 3


@pytest.mark.parametrize(
    ("options", "scores", "iteration"),
    [
        ({"window": 2}, [100, 200, 50, 60, 900], 3),
        ({"window": 2}, [100, 50, 101, 50, 102], None),
        ({"window": 2, "min_delta": 0.1}, [100, 130, 160, 900], 2),
        ({"window": 2, "min_delta": 0.1}, [200, 250, 300, 350, 400], None),
    ],
)
def test_plateau(options, scores, iteration):
    assert fires_at(PlateauStopper(**options), scores) == iteration


@pytest.mark.parametrize("stopper", [PlateauStopper(3), RegressionStopper(3)])
def test_a_reused_stopper_starts_fresh(stopper):
    assert [fires_at(stopper, [500, 400, 300, 200, 100]) for _ in range(2)] == [3, 3]


@pytest.mark.parametrize("stopper", [PlateauStopper, RegressionStopper, ScoreThresholdStopper])
@pytest.mark.parametrize("value", [True, math.nan, math.inf, "3"])
def test_a_value_that_is_not_a_number_is_refused(stopper, value):
    with pytest.raises(ConfigurationError):
        stopper(value)


@pytest.mark.parametrize("stopper", [PlateauStopper, RegressionStopper])
@pytest.mark.parametrize("window", [1_000_001, sys.maxsize])
def test_a_window_past_the_limit_is_refused(stopper, window):
    assert stopper(1_000_000).window == 1_000_000
    with pytest.raises(ConfigurationError, match="window: should be less than or equal to 1000000"):
        stopper(window)


@pytest.mark.parametrize(
    ("name", "options"), [("plateau", 5), ("regression", 3), ("score_threshold", 0.9)]
)
def test_conformance(name, options):
    check_stopper(name, options)
