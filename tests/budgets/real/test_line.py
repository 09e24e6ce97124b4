"""The order in which runs get room."""

import anyio
import pytest

from gepa_stoppers import Supervisor, Usage, report_usage
from tests.budgets import helpers
from tests.budgets.helpers import eventually, spend

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("store")]


def team(**options):
    return helpers.team(cost=10, **options)


@pytest.fixture
async def runs(store):
    """Four runs' stoppers, for a test to claim from in an order of its choosing."""
    stoppers = [team() for _ in range(4)]
    for stopper in stoppers:
        stopper._lease = 0.1  # The wait before a run may pass. Their leases in the store stay long.
        await stopper.setup()
        stopper._account.terms.lease = 3600
    yield stoppers
    for stopper in stoppers:
        await stopper.cleanup()


async def claim(run, cost):
    return await run.claim(Usage(cost=cost))


async def give_back(run, cost):
    await run.settle(Usage(cost=-cost))
    await run.unreserve(Usage(cost=cost))
    assert await run.claim(Usage())


async def test_a_later_claim_is_granted_only_if_there_is_room_for_both(store, runs):
    holder, first, second, third = runs
    assert await claim(holder, 6)
    assert [await claim(first, 7), await claim(second, 4)] == [False, False]
    assert await third.claim(Usage(evaluations=1))
    assert (store.line(), third.elsewhere()) == ([7, 4], Usage(3, 0, 6 + 7 + 4))
    await give_back(holder, 6)
    assert [await claim(third, 1), await claim(second, 4)] == [False, False]
    assert [await claim(second, 3), await claim(first, 7)] == [True, True]
    assert store.line() == [1]


async def test_a_claim_that_can_never_fit_holds_nobody_up(runs):
    assert [await claim(runs[0], 11), await claim(runs[1], 10)] == [False, True]


async def test_a_run_that_ends_leaves_the_line_at_once(store, runs):
    assert await claim(runs[0], 6)
    async with Supervisor(team()) as run, anyio.create_task_group() as tasks:
        tasks.start_soon(run.work(cost=7).__aenter__)
        await eventually(store.line)
        tasks.cancel_scope.cancel()
    assert store.line() == []


async def test_a_run_that_stops_asking_loses_its_place(runs):
    holder, silent, *_ = runs
    assert [await claim(holder, 6), await claim(silent, 7)] == [True, False]
    assert (await spend(team(lease="1h"), most=1, reserve={"cost": 1})).cost == 1


async def test_a_claim_from_inside_a_reservation_goes_before_those_who_wait_for_it(store):
    async with anyio.create_task_group() as tasks:
        holding, results = anyio.Event(), []

        async def large():
            await holding.wait()
            results.append(await spend(team(lease="1h"), most=1, reserve={"cost": 9}))

        tasks.start_soon(large)
        async with Supervisor(team(lease="1h")) as run, run.work(cost=4):
            holding.set()
            await eventually(store.line)
            report_usage(cost=0)
            async with run.work(evaluations=0, cost=2):
                report_usage(cost=1)
    assert (run.result.cost, results[0].cost) == (1, 9)


async def test_at_a_standstill_one_run_at_a_time_may_pass(runs):
    """The holder may be waiting for one of them, as a program does for its subprocess."""
    holder, first, second, third = runs

    async def claim_after_a_standstill(run):
        assert not await claim(run, 1)
        for _ in range(3):
            assert await run.wait_for_room()
            assert not await claim(first, 10)
        return await claim(run, 1)

    assert [await claim(holder, 6), await claim(first, 10)] == [True, False]
    assert [await claim_after_a_standstill(each) for each in (second, third)] == [True, False]
    assert await third.wait_for_room()
    await give_back(holder, 6)
    await give_back(second, 1)
    assert [await claim(third, 1), await claim(first, 10)] == [False, True]


async def test_a_call_that_thought_itself_alone_is_sized_again(runs):
    first, second, *_ = runs
    for run in (first, second):
        run.note_calls(1, Usage(), Usage())
    assert [await claim(first, 5), await claim(second, 5)] == [True, False]
    assert second.elsewhere() == Usage(1, 0, 5)
    assert await second.wait_for_room()
    assert await claim(second, 5)


async def test_a_run_with_its_own_work_in_flight_gets_room_that_others_free(store, runs):
    assert await claim(runs[0], 6)
    async with Supervisor(team()) as run, anyio.create_task_group() as tasks:
        holding, done = anyio.Event(), anyio.Event()

        async def long_work():
            async with run.work(cost=1):
                holding.set()
                await done.wait()

        async def make_room():
            await eventually(store.line)
            await give_back(runs[0], 6)

        tasks.start_soon(long_work)
        await holding.wait()
        tasks.start_soon(make_room)
        with anyio.fail_after(30):
            async with run.work(cost=7):
                done.set()
    assert run.result.cost == 8
