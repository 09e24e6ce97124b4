import math
from datetime import UTC, datetime, timedelta

import pytest

from gepa_stoppers import ConfigurationError, Task, build_policy
from gepa_stoppers.testing import check_stopper, make_state
from gepa_stoppers_limits import (
    DeadlineStopper,
    MaxCostStopper,
    MaxEvaluationsStopper,
    MaxTokensStopper,
    TimeoutStopper,
)
from tests.core.helpers import evolved_sync, hanging, names

LIMITS = [
    (MaxEvaluationsStopper, "total_evaluations", "250 of 250 evaluations used"),
    (MaxTokensStopper, "total_tokens", "250 of 250 tokens used"),
    (MaxCostStopper, "cost", "$250.00 of $250.00 spent"),
    (TimeoutStopper, "elapsed_seconds", "4m10s of 4m10s used"),
]


@pytest.mark.parametrize(("stopper", "field", "explanation"), LIMITS)
def test_a_limit_fires_when_it_is_reached(stopper, field, explanation):
    limit = stopper(250)
    assert limit(make_state(**{field: 249})) is False
    assert limit(make_state(**{field: 250})) is True
    assert limit.explain(make_state(**{field: 250})) == explanation
    assert limit.used(make_state(**{field: 50})) == 0.2


@pytest.mark.parametrize("stopper", [limit[0] for limit in LIMITS] + [DeadlineStopper])
@pytest.mark.parametrize("value", [0, -1, True, math.nan, math.inf, "5", None])
def test_a_limit_that_cannot_work_is_refused(stopper, value):
    with pytest.raises(ConfigurationError, match=stopper.__name__):
        stopper(value)


def test_keywords_and_attributes():
    assert MaxEvaluationsStopper(max_evaluations=5).max_evaluations == 5
    assert build_policy({"max_evaluations": {"n": 1e3}}).leaves[0].stopper.max_evaluations == 1000
    assert TimeoutStopper(timeout_seconds=timedelta(hours=1)).timeout_seconds == 3600
    assert (TimeoutStopper(1).grace, TimeoutStopper(1, grace="2s").grace) == (0, 2)
    with pytest.raises(ConfigurationError):
        MaxEvaluationsStopper(2.5)


def test_a_reused_timeout_starts_fresh():
    timeout = TimeoutStopper(0.2)
    with hanging("async") as hang:
        for _ in range(2):
            result = evolved_sync(Task({"a": ""}, hang, print), stop_callbacks=timeout)
            assert result.elapsed_seconds >= 0.2


def test_a_deadline_cuts_a_run_and_a_past_one_spends_nothing():
    policy = {"deadline": (datetime.now(UTC) + timedelta(seconds=0.2)).isoformat()}
    with hanging("async") as hang:
        assert names(evolved_sync(Task({"a": ""}, hang, print), stop_callbacks=policy)) == [*policy]
    late = evolved_sync(stop_callbacks=policy)
    assert late.total_evaluations == 0
    assert late.explanation.endswith("has passed")


def test_a_deadline_without_an_offset_is_local_and_a_bare_date_is_refused():
    assert DeadlineStopper("2099-01-31 18:00").at == datetime(2099, 1, 31, 18).astimezone()
    for vague in ("2099-01-31", "18:00"):
        with pytest.raises(ConfigurationError, match="a date and a time"):
            DeadlineStopper(vague)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("max_evaluations", 50),
        ("max_tokens", 5000),
        ("max_cost", 1),
        ("timeout", "10m"),
        ("deadline", "2001-01-01T00:00Z"),
    ],
)
def test_conformance(name, options):
    check_stopper(name, options)


@pytest.mark.parametrize(
    ("parts", "added"),
    [
        ({"estimated_cost": 0.25}, " ($0.25 of it estimated)"),
        ({"reserved_cost": 2.0}, ", and $2.00 reserved"),
        (
            {"estimated_cost": 0.0004, "reserved_cost": 9.0},
            " ($0.0004 of it estimated), and $9.00 reserved",
        ),
        ({"estimated_cost": 1e-17, "reserved_cost": 1e-17}, ""),
    ],
)
def test_a_cost_limit_tells_estimates_and_reservations_from_the_bill(parts, added):
    limit, state = MaxCostStopper(10), make_state(cost=1.0, **parts)
    assert limit.explain(state) == f"$1.00 of $10.00 spent{added}"
    assert (limit(state), limit.used(state)) == (False, 0.1)
