"""`gepa-stoppers budget`."""

import json

import pytest

from gepa_stoppers_budgets import open_store
from tests.budgets.helpers import TEAM, lines, spend, team

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("store")]


async def test_show_lists_budgets_and_labels_and_reset_keeps_the_limit(store, budget_command):
    assert "No budget is stored" in budget_command("show")
    budget_command("set team --cost 10")
    store.load({"gepa-stoppers:budget:team": {"cost": "1"}})  # As an older release leaves it.
    await spend(team(labels={"user": "ada\x1b[2J", "project": "x"}), most=2, cost=2)
    await spend(team(labels={"user": "bo"}), most=1, cost=3)
    await spend(team("own", tokens=50), most=1, tokens=7)

    listed = lines(budget_command("show"))
    assert listed[1:] == [
        "own 50 tokens 7 tokens 0 tokens 0 tokens 14% never",
        "team $10.00 $8.00 $0.00 $0.00 80% never",
    ]
    labels = budget_command("show team --json")["this_period"]["labels"]
    by = {name: [(row["value"], row["spent"]["cost"]) for row in labels[name]] for name in labels}
    assert by["user"] == [("ada\x1b[2J", 4), ("bo", 3), (None, 1)]
    assert sorted(by["project"], key=str) == [("x", 4), (None, 4)]
    assert "\x1b" not in budget_command("show team")

    assert "It had spent $8.00" in budget_command("reset team")
    [_, after] = budget_command("show --json")
    assert (after["limit"], after["this_period"]["labels"]) == ({"cost": 10}, {})


async def test_a_small_amount_is_not_shown_as_nothing(budget_command):
    await spend(team(cost=1), most=1, cost=0.00064)
    assert lines(budget_command("show"))[1] == "team $1.00 $0.00064 $0.00 $0.00 0% never"


async def test_deleting_the_totals_by_hand_also_forgets_the_labels(store, budget_command):
    budget_command("set team --cost 10 --period month")
    await spend(TEAM, most=1, cost=2)
    store.delete("gepa-stoppers:budget:team")
    assert budget_command("show team --json")["this_period"]["labels"] == {}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("set team", "needs a limit"),
        ("set team --period month", "needs a limit"),
        ("set team --cost nan", "--cost is a number above 0"),
        ("set team --tokens 1.5", "--tokens is a whole number"),
        ("set team --cost 5 --period year", "--period is hour, day, week, month or none"),
        ("show team", "has no budget 'team'"),
        ("reset team", "has no budget 'team'"),
        ("show --local", "not both"),
    ],
)
def test_bad_commands_store_nothing(store, cli, line, message):
    done = cli("budget", *line.split(), "--url", store.url)
    assert (done.status, store.keys()) == (2, [])
    assert message in done.err


async def test_it_says_which_store_it_used(store, state_folder, cli, monkeypatch):
    await spend({"budget": {"name": "mine", "cost": 1}}, most=1, cost=0.5)
    local = f"Using the file {state_folder}/budgets.sqlite."
    await spend(team(cost=1), most=1, cost=0.5)

    def shown(*flags):
        done = cli("budget", "show", "--json", *flags)
        return [each["name"] for each in json.loads(done.out)], done.err.splitlines()[-1]

    assert shown() == (["mine"], local)
    monkeypatch.setenv("REDIS_URL", store.url)
    assert shown() == (["team"], f"Using {open_store(store.url).label}.")
    assert shown("--local") == (["mine"], local)
