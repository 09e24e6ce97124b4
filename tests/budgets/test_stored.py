"""Limits that are stored, and budgets that are named twice."""

import anyio
import pytest

from gepa_stoppers import ConfigurationError, EvolutionConfig, Supervisor, evolve, report_usage
from tests.budgets.helpers import TEAM, cost_of, dollar, spend, team

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("store")]


@pytest.mark.parametrize(("own", "allowed"), [({}, 5), ({"cost": 99}, 5), ({"cost": 2}, 2)])
@pytest.mark.within_a_day
async def test_a_run_can_lower_a_stored_limit_and_never_raise_it(budget_command, own, allowed):
    budget_command("set team --cost 5 --period month")
    result = await spend(team(**own), reserve={"cost": 1})
    assert result.cost == allowed
    assert f"${allowed}.00 of ${allowed}.00 used this month by the runs" in result.explanation


async def test_a_stored_limit_applies_to_a_run_that_names_another_meter(budget_command):
    budget_command("set team --tokens 100")
    assert (await spend(team(evaluations=50), tokens=25)).total_evaluations == 4


async def test_a_budget_that_the_house_names_too_is_charged_once(budget_command, house):
    budget_command("set team --cost 9")
    house('[stop]\nbudget = { name = "team", url = "${STORE_URL}", cost = 3, labels.user = "ada" }')
    assert (await spend(team(cost=99), reserve={"cost": 1})).cost == 3
    [row] = budget_command("show team --json")["this_period"]["labels"]["user"]
    assert (row["value"], cost_of(row)) == ("ada", (3, 0))


async def test_what_cannot_work_is_an_error_before_anything_is_spent(budget_command):
    with pytest.raises(ConfigurationError, match="no limit is stored for 'team'"):
        await spend(TEAM)
    budget_command("set team --cost 5")
    with pytest.raises(ConfigurationError, match="needs cost, but this loop does not supply it"):
        async with Supervisor(TEAM, supplies=["score"]):
            pytest.fail("the run began")

    class Unpriced:
        components = {"text": ""}  # noqa: RUF012
        evaluate = propose = staticmethod(lambda *_: pytest.fail("it was called"))

        def preflight(self, examples, needs):
            if "cost" in needs:
                raise ConfigurationError("no price")

    with pytest.raises(ConfigurationError, match="no price"):
        await evolve(Unpriced(), [1], config=EvolutionConfig(stop_callbacks=TEAM))


@pytest.mark.parametrize(("change", "cost"), [("--cost 6", 6), ("--cost 1", 2)])
@pytest.mark.within_a_day
async def test_a_changed_limit_applies_to_the_next_claim(budget_command, change, cost):
    budget_command("set team --cost 3 --period week")
    async with Supervisor(TEAM) as run:
        await dollar(run)
        await dollar(run)
        assert "a week" in budget_command(f"set team {change}")
        while True:
            await dollar(run)
    assert (run.result.cost, run.result.interrupted) == (cost, False)


async def test_a_limit_on_something_new_interrupts_runs_that_do_not_count_it(budget_command):
    budget_command("set team --evaluations 9")
    async with Supervisor(TEAM) as run:
        budget_command("set team --cost 5")
        await dollar(run)
    assert (run.result.cost, run.result.interrupted) == (0, True)
    assert "given a limit on cost" in run.result.explanation
    assert budget_command("show team --json")["this_period"]["spent"]["evaluations"] == 0


async def test_limits_do_not_lag_behind_the_last_piece_of_work(store):
    async with Supervisor(team(cost=1)) as run:
        async with run.work(cost=0.5):
            report_usage(cost=0.25)
        await anyio.wait_all_tasks_blocked()
    assert (run.limits[0].used, run.limits[0].explanation[:14]) == (0.25, "$0.25 of $1.00")


async def test_a_run_inside_another_on_the_same_budget_is_charged_once(budget_command):
    budget_command("set team --cost 1")
    async with Supervisor(TEAM):
        assert (await spend(TEAM, most=1, reserve={"cost": 0.6})).cost == 0.6
    spent = budget_command("show team --json")["this_period"]["spent"]
    assert (spent["cost"], spent["evaluations"]) == (0.6, 1)
