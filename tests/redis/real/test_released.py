"""The keys that release 0.1.0 left, with one run killed in a call. Never regenerate them."""

import json

import pytest

from tests.redis.helpers import spend
from tests.samples import ROOT

KEYS = json.loads((ROOT / "tests/released/fixtures/redis-keys.json").read_text())


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_released_budget_is_shown_whole_and_carried_on(server, budget_command):
    server.set_clock("2026-12-30 12:00:00")
    for key, fields in KEYS.items():
        server.client.hset(key, mapping=fields)

    month = budget_command("show team --json")["this_period"]
    assert (month["spent"]["cost"], month["reserved"]["cost"]) == (2.5, 2)
    assert {each["value"]: each["spent"]["cost"] for each in month["labels"]["user"]} == {
        "first": 1.5,
        "second": 1,
    }

    server.client.delete(*server.client.keys("gepa-stoppers:lease:*"))
    result = await spend({"redis_budget": "team"}, reserve={"cost": 1}, cost=1)
    assert (result.cost, server.total("cost")) == (5, 9.5)
