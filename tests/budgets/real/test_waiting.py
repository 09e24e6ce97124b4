"""Rules that take time to show."""

import contextvars

import anyio
import pytest

from gepa_stoppers import Supervisor, report_usage
from gepa_stoppers_budgets import _stopper
from tests.budgets.helpers import TEAM, cost_of, eventually, spend, spend_elsewhere, team

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("store")]


async def test_a_call_waits_for_another_runs_reservation(budget_command):
    budget_command("set team --cost 1")
    async with anyio.create_task_group() as tasks:
        holding, done = anyio.Event(), anyio.Event()

        async def first():
            async with Supervisor(TEAM) as run, run.work(cost=0.7):
                holding.set()
                await done.wait()
                report_usage(cost=0.1)

        async def release_soon():
            await anyio.sleep(0.3)
            done.set()

        tasks.start_soon(first)
        await holding.wait()
        assert cost_of(budget_command("show team --json")["this_period"]) == (0, 0.7)
        assert (await spend(TEAM, reserve={"cost": 1.5})).total_evaluations == 0
        stopped = await spend([TEAM, {"timeout": 0.05}], reserve={"cost": 0.7})
        assert [cause.name for cause in stopped.stopped_by] == ["timeout"]
        tasks.start_soon(release_soon)
        assert (await spend(TEAM, most=1, reserve={"cost": 0.7}, cost=0.1)).cost == 0.1
        assert done.is_set()


async def test_runs_that_wait_inside_their_own_reservations_do_not_deadlock(budget_command):
    budget_command("set team --cost 1")
    holding, finished = [], []

    async def nested():
        async with Supervisor(TEAM) as run, run.work(cost=0.4):
            holding.append(run)
            await eventually(lambda: len(holding) == 2)
            report_usage(cost=0)
            async with run.work(evaluations=0, cost=0.5):
                finished.append(run)

    with anyio.fail_after(30):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(nested)
            tasks.start_soon(nested)
    assert len(finished) == 1


async def test_a_silent_runs_reservation_is_spent_until_it_speaks_again(store, budget_command):
    budget_command("set team --cost 5")

    def use():
        return cost_of(budget_command("show team --json")["this_period"])

    async with Supervisor(team(lease=1)) as run, run.work(cost=2):
        await anyio.sleep(1.5)
        assert use() == (0, 2)
        while use() != (2, 0):  # This blocks the event loop, so the lease is not renewed.
            pass
        report_usage(cost=0.5)
    assert use() == (0.5, 0)


async def test_a_wait_for_a_holder_that_is_waiting_too_comes_to_an_end(budget_command, monkeypatch):
    monkeypatch.setattr(_stopper, "_LEASES_TO_WAIT", 0.01)
    budget_command("set team --cost 1")
    async with Supervisor(TEAM) as run, run.work(cost=0.6):
        result = await anyio.to_thread.run_sync(contextvars.Context().run, spend_elsewhere, 0.6)
    assert result.interrupted
    assert "reservations have not changed for 0.3 s" in result.explanation


async def test_reading_a_budget_does_not_cut_off_the_run_that_uses_it():
    shared = team(evaluations=300)

    async def keep_reading():
        while True:
            await anyio.to_thread.run_sync(shared.spent)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_reading)
        result = await spend(shared, most=400)
        tasks.cancel_scope.cancel()
    assert result.total_evaluations == 300


async def test_reservations_hold_a_token_budget_across_runs_and_are_given_back(store):
    billed = []

    async def call(run):
        async with run.work(tokens=50):
            await anyio.sleep(0.002)
            billed.append(20)
            report_usage(tokens=20)

    async def keep_calling():
        async with Supervisor(team(tokens=2000)) as run:
            while True:
                await call(run)

    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(keep_calling)
    assert 2000 - 4 * 50 <= sum(billed) <= 2000
    assert store.total("tokens") == sum(billed)
