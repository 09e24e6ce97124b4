"""Release 0.1.0: its script, and its keys with one run killed in a call. Never regenerate them."""

import json

import pytest

from gepa_stoppers import Usage
from gepa_stoppers_redis import RedisBudgetStopper
from tests.budgets.helpers import costs, spend
from tests.samples import ROOT

KEYS = json.loads((ROOT / "tests/released/fixtures/redis-keys.json").read_text())
CLAIM = (ROOT / "tests/redis/real/fixtures/claim-0.1.0.lua").read_text()


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_released_budget_is_shown_whole_and_carried_on(server, budget_command):
    server.set_clock("2026-12-30 12:00:00")
    server.load(KEYS)

    month = budget_command("show team --json")["this_period"]
    assert (month["spent"]["cost"], month["reserved"]["cost"]) == (2.5, 2)
    assert {each["value"]: each["spent"]["cost"] for each in month["labels"]["user"]} == {
        "first": 1.5,
        "second": 1,
    }

    server.end_leases()
    result = await spend({"redis_budget": "team"}, reserve={"cost": 1}, cost=1)
    assert (result.cost, server.total("cost")) == (5, 9.5)
    assert costs(budget_command("show team --json")["this_period"]) == (7.5, 2, 0)


def released_claim(server, number, *, spent=0, reserved=0, claimed=0):
    """Whether the script that the release sends grants `claimed` dollars."""
    nothing = {"spent": 0, "reserved": 0, "claimed": 0, "checked": True}
    cost = nothing | {"spent": spent, "reserved": reserved, "claimed": claimed}
    request = {"name": "team", "id": "old", "number": number, "labels": "{}", "lease": 30}
    request |= {"is_claim": True, "is_waiting": False, "expects_stored": True}
    request["meters"] = {"evaluations": nothing, "tokens": nothing, "cost": cost}
    reply = server.client.eval(CLAIM, 1, "gepa-stoppers:budget:team", json.dumps(request))
    return json.loads(reply)["fits"]


@pytest.mark.anyio
async def test_released_and_present_runs_hold_one_limit(server, budget_command):
    budget_command("set team --cost 10")
    assert released_claim(server, 1, claimed=4)
    budget = RedisBudgetStopper("team")
    await budget.setup()
    assert budget.elsewhere() == Usage(1, 0, 4)
    assert [await budget.claim(Usage(cost=each)) for each in (7, 5)] == [False, True]
    budget.note_calls(1, Usage(), Usage(cost=3))
    assert not await budget.claim(Usage(cost=2))
    assert not released_claim(server, 2, reserved=4, claimed=2)

    # The release knows nothing of what is spare, so it charges a silent run all that it reserved.
    server.end_leases()
    assert not released_claim(server, 3, spent=1, claimed=5)
    assert server.total("cost") == 1 + 5
    await budget.cleanup()
    assert costs(budget_command("show team --json")["this_period"]) == (1, 2, 0)
