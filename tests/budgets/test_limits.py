import threading
from functools import partial

import anyio
import pytest

from gepa_stoppers import ConfigurationError, Supervisor, Usage, report_usage
from gepa_stoppers.testing import check_stopper
from tests.budgets.helpers import TEAM, eventually, spend, team

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("store")]


def test_it_conforms():
    check_stopper("budget", TEAM["budget"] | {"evaluations": 5, "cost": 1})


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_later_run_gets_what_is_left_and_says_why_it_stopped():
    shared = team(evaluations=10)
    assert (await spend(shared, most=4)).total_evaluations == 4
    result = await spend(shared)
    assert (result.total_evaluations, result.interrupted) == (6, False)
    assert result.stopped_by[0].reason == "10 of 10 evaluations used by the runs that share 'team'"
    assert (await spend(shared)).total_evaluations == 0
    assert (await spend(team(evaluations=12))).total_evaluations == 2
    assert (await spend(team("other", evaluations=3))).total_evaluations == 3


def test_it_works_in_a_synchronous_loop():
    with Supervisor(team(evaluations=3)) as run:
        for _ in range(10):
            with run.work():
                pass
    assert run.result.total_evaluations == 3


async def test_a_budget_can_be_read_and_reset():
    shared = team(evaluations=3, tokens=100, cost=1)
    await spend(shared, tokens=7, cost=0.25)
    assert shared.spent() == Usage(3, 21, 0.75)
    shared.reset()
    assert shared.spent() == Usage()
    assert (await spend(shared, tokens=7, cost=0.25)).total_evaluations == 3


async def test_a_reset_does_not_charge_a_live_run_again():
    shared = team(evaluations=5)
    async with Supervisor(shared) as run:
        for number in range(100):
            if number == 3:
                shared.reset()
            async with run.work():
                pass
    assert run.result.total_evaluations == 8


async def test_usage_that_is_reported_afterwards_ends_the_run():
    assert (await spend(team(tokens=100), tokens=30)).total_tokens == 120
    result = await spend(team(cost=1), cost=0.1)
    assert result.total_evaluations == 10
    assert "$1.00 of $1.00" in result.explanation


async def test_other_runs_see_usage_before_the_next_claim(store):
    async with Supervisor(team(tokens=100)) as run, run.work():
        report_usage(tokens=40)
        await eventually(lambda: store.total("tokens") == 40)


async def test_a_refused_claim_takes_nothing_from_any_limit():
    shared = team(evaluations=10, tokens=100)
    assert (await spend(shared, reserve={"tokens": 40}, tokens=40)).total_evaluations == 2
    assert shared.spent() == Usage(2, 80)


async def test_no_reflection_starts_once_the_evaluations_are_used():
    await spend(team(evaluations=2))
    async with Supervisor(team(evaluations=2)) as run, run.work(evaluations=0):
        pytest.fail("the work was admitted")
    assert run.stopped_by


@pytest.mark.parametrize("limits", [{}, {"tokens": 1000}])
async def test_the_last_evaluation_still_makes_its_calls(limits):
    finished = 0
    async with Supervisor(team(evaluations=2, **limits)) as run:
        while True:
            async with run.work(), Supervisor() as inner:
                async with inner.work(tokens=10):
                    report_usage(tokens=5)
                async with inner.work(evaluations=0):
                    finished += 1
    assert finished == 2


async def test_a_run_that_has_ended_leaves_only_what_it_spent(store):
    await spend(team(cost=1, period="day"), most=0)
    with pytest.raises(ConfigurationError, match="no limit is stored"):
        await spend(team())
    assert store.keys() == []
    assert (await spend(team(cost=1), reserve={"cost": 0.4})).total_evaluations == 2
    assert store.keys() == ["budget:team", "details:team"]


async def test_runs_at_once_share_a_few_threads_and_lose_nothing(store):
    before = set(threading.enumerate())
    async with anyio.create_task_group() as tasks:
        for _ in range(30):
            tasks.start_soon(partial(spend, team(cost=99), most=1, reserve={"cost": 2}, cost=1))
    assert (store.total("cost"), store.keys()) == (30, ["budget:team", "details:team"])
    assert 1 <= len(set(threading.enumerate()) - before) <= 8


async def test_a_warning_goes_to_one_run_until_it_gives_it_back():
    await spend(team(cost=10), most=1, cost=9)
    first, second = team(cost=10), team(cost=10)
    assert [each.should_warn("0.8") for each in (first, second)] == [True, False]
    second.warning_failed("0.8")
    assert not second.should_warn("0.8")
    first.warning_failed("0.8")
    assert [each.should_warn("0.8") for each in (second, first)] == [True, False]
