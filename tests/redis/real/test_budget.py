import anyio
import pytest

from gepa_stoppers import ConfigurationError, Supervisor, Usage, report_usage
from gepa_stoppers.testing import check_stopper
from gepa_stoppers_redis import RedisBudgetStopper
from tests.redis.helpers import PASSWORD, eventually, spend, whole_chain

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("server")]


def budget(**options):
    return RedisBudgetStopper("team", **options)


def test_it_conforms():
    check_stopper("redis_budget", {"name": "team", "evaluations": 5, "cost": 1})


async def test_a_later_run_gets_what_is_left_and_says_why_it_stopped():
    shared = budget(evaluations=10)
    assert (await spend(shared, most=4)).total_evaluations == 4
    result = await spend(shared)
    assert (result.total_evaluations, result.interrupted) == (6, False)
    assert result.stopped_by[0].reason == "10 of 10 evaluations used by the runs that share 'team'"
    assert (await spend(shared)).total_evaluations == 0
    assert (await spend(budget(evaluations=12))).total_evaluations == 2
    assert (await spend(RedisBudgetStopper("other", evaluations=3))).total_evaluations == 3


def test_it_works_in_a_synchronous_loop():
    with Supervisor(budget(evaluations=3)) as run:
        for _ in range(10):
            with run.work():
                pass
    assert run.result.total_evaluations == 3


async def test_a_budget_can_be_read_and_reset():
    shared = budget(evaluations=3, tokens=100, cost=1)
    await spend(shared, tokens=7, cost=0.25)
    assert shared.spent() == Usage(3, 21, 0.75)
    shared.reset()
    assert shared.spent() == Usage()
    assert (await spend(shared, tokens=7, cost=0.25)).total_evaluations == 3


async def test_reading_a_budget_does_not_cut_off_the_run_that_uses_it(server):
    shared = budget(evaluations=300)

    async def keep_reading():
        while True:
            await anyio.to_thread.run_sync(shared.spent)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_reading)
        result = await spend(shared, most=400)
        tasks.cancel_scope.cancel()
    assert result.total_evaluations == 300
    assert server.scripts_run() == 1 + 300 + 1


async def test_a_reset_does_not_charge_a_live_run_again():
    shared = budget(evaluations=5)
    async with Supervisor(shared) as run:
        for number in range(100):
            if number == 3:
                shared.reset()
            async with run.work():
                pass
    assert run.result.total_evaluations == 8


async def test_usage_that_is_reported_afterwards_ends_the_run():
    assert (await spend(budget(tokens=100), tokens=30)).total_tokens == 120
    result = await spend(budget(cost=1), cost=0.1)
    assert result.total_evaluations == 10
    assert "$1.00 of $1.00" in result.explanation


async def test_other_runs_see_usage_before_the_next_claim(server):
    async with Supervisor(budget(tokens=100)) as run, run.work():
        report_usage(tokens=40)
        await eventually(lambda: server.total("tokens") == 40)


async def test_reservations_hold_a_token_budget_across_runs_and_are_given_back(server):
    billed = []

    async def call(run):
        async with run.work(tokens=50):
            await anyio.sleep(0.002)
            billed.append(20)
            report_usage(tokens=20)

    async def keep_calling():
        async with Supervisor(budget(tokens=2000)) as run:
            while True:
                await call(run)

    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(keep_calling)
    assert 2000 - 4 * 50 <= sum(billed) <= 2000
    assert server.total("tokens") == sum(billed)


async def test_a_refused_claim_takes_nothing_from_any_limit():
    shared = budget(evaluations=10, tokens=100)
    assert (await spend(shared, reserve={"tokens": 40}, tokens=40)).total_evaluations == 2
    assert shared.spent() == Usage(2, 80)


async def test_no_reflection_starts_once_the_evaluations_are_used():
    await spend(budget(evaluations=2))
    async with Supervisor(budget(evaluations=2)) as run, run.work(evaluations=0):
        pytest.fail("the work was admitted")
    assert run.stopped_by


@pytest.mark.parametrize("limits", [{}, {"tokens": 1000}])
async def test_the_last_evaluation_still_makes_its_calls(limits):
    finished = 0
    async with Supervisor(budget(evaluations=2, **limits)) as run:
        while True:
            async with run.work(), Supervisor() as inner:
                async with inner.work(tokens=10):
                    report_usage(tokens=5)
                async with inner.work(evaluations=0):
                    finished += 1
    assert finished == 2


async def test_a_wrong_password_or_a_missing_permission_is_bad_input(server):
    with pytest.raises(ConfigurationError, match="invalid username-password") as caught:
        await spend(budget(evaluations=1, url=server.url.replace(PASSWORD, "medlar")))
    assert "medlar" not in whole_chain(caught.value)
    server.client.execute_command("ACL", "SETUSER", "reader", "on", f">{PASSWORD}", "~*", "+get")
    with pytest.raises(ConfigurationError, match="eval"):
        await spend(budget(evaluations=1, url=server.url.replace("//", "//reader")))
