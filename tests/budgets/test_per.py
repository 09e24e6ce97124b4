"""A limit for each value of a label."""

import pytest

from gepa_stoppers import ConfigurationError, Supervisor
from tests.budgets.helpers import cost_of, lines, spend, team

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("store")]


async def spend_as(tenant, most=100, **options):
    budget = team(per="tenant", **options)
    return await spend(budget, most=most, reserve={"cost": 1}, cost=1, labels={"tenant": tenant})


async def test_each_value_has_the_whole_limit():
    assert [(await spend_as(each, cost=2)).cost for each in "aba"] == [2, 2, 0]
    assert "share 'team' for tenant 'a'" in (await spend_as("a", cost=2)).explanation


async def test_a_stored_limit_is_each_values_and_the_house_still_counts_them_all(
    budget_command, house
):
    budget_command("set team --cost 3")
    assert (await spend_as("a", cost=99)).cost == 3
    house('stop.budget = { name = "team", url = "${STORE_URL}" }')
    assert [(await spend_as(each, cost=2)).cost for each in "bc"] == [2, 1]
    assert [each["per"] for each in budget_command("show --json")] == [None, "tenant"]


async def test_the_label_may_come_from_an_enclosing_run_or_the_budgets_own_labels():
    async with Supervisor(labels={"tenant": "a"}):
        await spend(team(cost=2, per="tenant", labels={"tenant": "b"}), reserve={"cost": 1})
    spent = [team(per="tenant", labels={"tenant": each}).spent().cost for each in "ab"]
    assert spent == [2, 0]


@pytest.mark.parametrize("labels", [{}, {"tenant": "a"}, {"user": ""}])
async def test_a_run_that_lacks_the_label_is_refused(store, labels):
    """The login name is no stand-in, or all of a server's users would share one limit."""
    budget = team(cost=2, per="user")
    await spend(budget, most=0, labels={"user": "an earlier run's"})
    with pytest.raises(ConfigurationError, match="for each 'user', and this run has no such label"):
        await spend(budget, labels=labels)
    assert store.keys() == []


async def test_a_value_is_only_text(budget_command):
    values = ["a", "A", "a ", "a:per:tenant=b", "%61", "*", "'; DROP TABLE hashes; --", "]]\n\0"]
    values += ["\x1b[2J", "\u00e9", "e\u0301"]
    assert {(await spend_as(each, cost=1)).cost for each in values} == {1}
    parts = budget_command("show team --json")["parts"]
    assert sorted(part["value"] for part in parts) == sorted(values)
    assert "\x1b" not in budget_command("show team")


async def test_show_lists_the_parts_and_reset_takes_one_or_all(store, budget_command):
    store.set_clock("2030-01-01 12:00:00")
    budget_command("set team --cost 4 --period day")
    await spend_as("small", most=3)
    store.set_clock("2030-01-02 12:00:00")
    await spend_as("small", cost=1)
    await spend_as("large", most=2)
    total = "team $4.00 a day for each tenant $3.00 $0.00 $0.00 2030-01-03 UTC"
    assert lines(budget_command("show"))[1:] == [total]
    assert lines(budget_command("show team"))[1:6] == [
        total,
        "",
        "By tenant Limit Reported Estimated Reserved Used Starts again Spent in the previous day",
        "large $4.00 a day $2.00 $0.00 $0.00 50% 2030-01-03 UTC $0.00",
        "small $1.00 a day $1.00 $0.00 $0.00 100% 2030-01-03 UTC $3.00",
    ]
    assert "It had spent $2.00 today" in budget_command("reset team --only tenant=large")
    assert cost_of(budget_command("show team --json")["this_period"]) == (1, 0)
    assert "for each tenant counts from zero" in budget_command("reset team")
    assert cost_of(budget_command("show team --json")["this_period"]) == (0, 0)


async def test_each_value_has_its_own_warning():
    budgets = [team(cost=1, per="tenant", labels={"tenant": each}) for each in "aba"]
    for budget in budgets:
        await spend(budget, cost=1)
    assert [budget.should_warn("0.8") for budget in budgets] == [True, True, False]
