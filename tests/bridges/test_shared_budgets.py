"""An optimizer counts its evaluations only afterwards, so no shared budget can refuse one."""

import pytest

from gepa_stoppers import ConfigurationError
from gepa_stoppers_bridges._optimizer import OptimizerBridge


class Bridge(OptimizerBridge):
    _kind = "optimization"


@pytest.fixture
def shared(tmp_path):
    return {"name": "team", "url": f"sqlite://{tmp_path}/budgets.sqlite"}


def test_other_stoppers_and_a_shared_budget_of_dollars_are_accepted(shared):
    with Bridge({"max_evaluations": 5, "budget": shared | {"cost": 1}}) as bridge:
        pass
    assert bridge.result.explanation == "the optimization ended by itself"


def test_a_shared_budget_of_evaluations_is_refused(shared):
    bridge = Bridge({"budget": shared | {"evaluations": 5}})
    with pytest.raises(ConfigurationError, match="shared budget of evaluations"), bridge:
        pass
