"""What only a server has: users, restarts and replicas."""

import contextlib

import pytest

from gepa_stoppers import ConfigurationError, Supervisor
from tests.budgets.helpers import (
    PASSWORD,
    TEAM,
    cost_of,
    dollar,
    eventually,
    spend,
    team,
    whole_chain,
)
from tests.redis.real.relay import Relay

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("store")]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("lags", [False, True])
@pytest.mark.within_a_day
async def test_a_failover_is_followed_and_loses_no_live_runs_spending(
    server, replica, budget_command, lags
):
    budget_command("set team --cost 6 --period month")
    with contextlib.closing(Relay(server)) as name:
        async with Supervisor(team(url=name.url)) as run:
            await dollar(run)
            await eventually(lambda: replica.total("cost") == 1)
            if lags:
                replica.client.replicaof("no", "one")
            await dollar(run)
            await dollar(run)
            replica.client.replicaof("no", "one")
            name.server = replica
            server.client.replicaof("127.0.0.1", replica.port)
            while True:
                await dollar(run)
    assert (run.result.cost, run.result.interrupted, replica.total("cost")) == (6, False, 6)


@pytest.mark.within_a_day
async def test_a_restart_keeps_the_limit_and_the_labels(server, budget_command):
    budget_command("set team --cost 3 --period day")
    async with Supervisor(TEAM) as run:
        async with run.work(cost=1):
            server.kill()
            server.start()
        while True:
            await dollar(run)
    [row] = budget_command("show team --json")["this_period"]["labels"]["job"]
    assert (run.result.cost, cost_of(row)) == (3, (3, 0))


@pytest.mark.parametrize("own", [{}, {"cost": 99}])
async def test_a_lost_limit_is_never_taken_for_no_limit(server, budget_command, own):
    budget_command("set team --cost 3")
    async with Supervisor(team(patience=0.3, **own)) as run:
        await dollar(run)
        server.lose_data()
        await dollar(run)
    assert (run.result.cost, run.result.interrupted) == (1, True)
    assert "the limit of 'team' is gone" in run.result.explanation


@pytest.mark.within_a_day
async def test_a_period_needs_more_permissions_and_says_so_at_once(server, budget_command):
    def user(*permissions):
        rules = ("reset", "on", f">{PASSWORD}", "~*", "+eval", "+hget", "+hset", "+expire")
        server.client.execute_command("ACL", "SETUSER", "runs", *rules, *permissions)
        return team(url=server.url.replace("//", "//runs"))

    budget_command("set team --cost 2")
    assert (await spend(user(), most=1, reserve={"cost": 1})).cost == 1
    budget_command("set team --period month")
    for permissions in ((), ("+time",)):
        with pytest.raises(ConfigurationError, match=r"needs the permissions \+time \+rename"):
            await spend(user(*permissions))
    assert (await spend(user("+time", "+rename"), reserve={"cost": 1})).cost == 1


async def test_a_wrong_password_or_a_missing_permission_is_bad_input(server):
    with pytest.raises(ConfigurationError, match="invalid username-password") as caught:
        await spend(team(evaluations=1, url=server.url.replace(PASSWORD, "medlar")))
    assert "medlar" not in whole_chain(caught.value)
    server.client.execute_command("ACL", "SETUSER", "reader", "on", f">{PASSWORD}", "~*", "+hget")
    with pytest.raises(ConfigurationError, match="eval"):
        await spend(team(evaluations=1, url=server.url.replace("//", "//reader")))
