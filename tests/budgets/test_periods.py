import contextvars
import random
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from gepa_stoppers import ConfigurationError, Supervisor, Usage, report_usage
from gepa_stoppers_budgets import open_store
from gepa_stoppers_budgets._stored_budget import _source
from tests.budgets.helpers import cost_of, dollar, lines, spend, spend_elsewhere, team

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("store")]


async def test_a_run_draws_on_a_new_period_and_a_call_counts_where_it_ends(store, budget_command):
    store.set_clock("2028-02-29 23:50:00")
    budget_command("set team --cost 3 --period month")
    async with Supervisor(team(lease="1h")) as run:
        await dollar(run)
        await dollar(run)
        async with run.work(cost=1):
            store.set_clock("2028-03-01 00:00:00")
            assert cost_of(budget_command("show team --json")["this_period"]) == (0, 1)
        while True:
            await dollar(run)
    shown = budget_command("show team --json")
    assert (run.result.cost, cost_of(shown["last_period"])) == (5, (2, 0))
    assert (shown["this_period"]["start"], cost_of(shown["this_period"])) == (
        "2028-03-01T00:00:00+00:00",
        (3, 0),
    )
    assert "Spent in the previous month" in budget_command("show team")
    store.set_clock("2028-05-01 00:00:00")
    assert team().spent().cost == 0
    assert budget_command("show team --json")["last_period"] is None


def test_periods_are_the_calendars(store):
    rng = random.Random(0)
    script = (
        _source("totals").rpartition("open()")[0] + "return {bounds(request.period, request.now)}"
    )
    for _ in range(100):
        day = datetime(rng.choice([2000, 2027, 2028, 2100]), 1, 1, tzinfo=UTC)
        day += timedelta(rng.choice([rng.randrange(366), 0, 58, 59, 60, 364]))
        monday, first = day - timedelta(day.weekday()), day.replace(day=1)
        for period, *bounds in (
            ("day", day, day + timedelta(1)),
            ("week", monday, monday + timedelta(7)),
            ("month", first, (first + timedelta(32)).replace(day=1)),
        ):
            now = day.timestamp() + rng.choice([0, 86399])
            found = open_store(store.url).run(
                script, [], {"stored": {}, "period": period, "now": now}
            )
            assert found == [each.timestamp() for each in bounds]


@pytest.mark.parametrize("new_count", ["period", "reset"])
async def test_a_lapsed_reservation_is_not_refunded_to_a_new_count(
    store, budget_command, new_count
):
    store.set_clock("2030-01-01 12:00:00")
    budget_command("set team --cost 10 --period day")
    async with Supervisor(team(lease="1h")) as run, run.work(cost=6):
        store.set_clock("2030-01-02 12:00:00" if new_count == "period" else "2030-01-01 14:00:00")
        budget_command("show team" if new_count == "period" else "reset team")
        await anyio.to_thread.run_sync(contextvars.Context().run, spend_elsewhere, 8)
        report_usage(cost=1)
    assert cost_of(budget_command("show team --json")["this_period"]) == (9, 0)


async def test_a_policys_own_hour_rolls_over(store, budget_command):
    hourly = team(cost=2, period="hour")
    store.set_clock("2030-01-01 12:59:00")
    assert "$2.00 of $2.00 used this hour" in (await spend(hourly, reserve={"cost": 1})).explanation
    assert (await spend(hourly, reserve={"cost": 1})).cost == 0
    store.set_clock("2030-01-01 13:00:00")
    for _ in range(2):  # The first look ends the hour, and the second finds no totals.
        shown = lines(budget_command("show team"))
        assert shown[1] == "team $2.00 an hour $0.00 $0.00 $0.00 0% 2030-01-01 14:00 UTC"
        assert shown[-1].endswith("$0.00 $0.00 $0.00 $2.00")
    assert (await spend(hourly, reserve={"cost": 1})).cost == 2


async def test_a_clock_that_is_set_back_gives_no_second_allowance(store):
    costs = []
    for moment in ("13:00:10", "12:59:00", "13:00:20"):
        store.set_clock(f"2030-01-01 {moment}")
        costs.append((await spend(team(cost=2, period="hour"), reserve={"cost": 1})).cost)
    assert costs == [2, 0, 0]


@pytest.mark.parametrize(("first", "second"), [("day", "hour"), (None, "hour"), ("day", None)])
@pytest.mark.parametrize("together", [False, True])
@pytest.mark.within_a_day
async def test_runs_that_differ_on_the_period_cannot_share_a_name(first, second, together):
    policy = [team(cost=5, period=first), team(cost=5, period=second)]
    if not together:
        await spend(policy.pop(0), most=1, cost=1)
    either = f"({first or 'none'}|{second or 'none'})"
    problem = f"the period of 'team' is {either}, and this policy gives {either}"
    with pytest.raises(ConfigurationError, match=problem):
        await spend(policy, cost=1)
    assert team().spent().cost == (0 if together else 1)


@pytest.mark.within_a_day
async def test_of_two_runs_that_began_with_different_periods_the_later_spends_nothing():
    hourly = team(cost=5, period="hour")
    await hourly.setup()
    await spend(team(cost=5, period="day"), most=1, cost=1)
    assert (await hourly.claim(Usage(cost=1)), hourly.interrupts) == (False, True)
    await hourly.cleanup()
    assert team().spent().cost == 1


@pytest.mark.parametrize("stored", ["month", "none"])
async def test_a_run_cannot_shorten_a_stored_limits_period(budget_command, stored):
    budget_command(f"set team --cost 2 --period {stored}")
    with pytest.raises(ConfigurationError, match=f"is {stored}, and this policy gives hour"):
        await spend(team(period="hour"))


async def test_what_is_spent_stays_spent_when_the_period_changes(store, budget_command):
    store.set_clock("2030-01-01 12:00:00")
    await spend(team(cost=5, period="day"), most=2, cost=1)
    assert "$9.00 a day" in budget_command("set team --cost 9")
    for day, period in enumerate(["none", "week", "month"], 2):
        budget_command(f"set team --period {period}")
        store.set_clock(f"2030-01-0{day} 12:00:00")
        assert team().spent().cost == 2
    assert (await spend(team(period="month"), reserve={"cost": 1})).cost == 7
