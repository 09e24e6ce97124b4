"""Reported, estimated and reserved amounts."""

import json

import pytest

from gepa_stoppers import Usage
from gepa_stoppers.testing import make_state
from tests.budgets.helpers import TEAM, costs, lines, spend, team
from tests.samples import ROOT

pytestmark = pytest.mark.anyio

KEYS = json.loads((ROOT / "tests/budgets/fixtures/keys-with-estimates.json").read_text())
"""One run has lapsed, one holds a call and one is in line. Never regenerate them."""


@pytest.fixture
def use(budget_command):
    return lambda: costs(budget_command("show team --json")["this_period"])


@pytest.fixture
async def run(budget_command):
    """It has $2 reported, $1 estimated, and a call in flight with $3.50 of its $4 spare."""
    budget_command("set team --cost 10")
    run = team(labels={"user": "ada"})
    await run.setup()
    assert await run.claim(Usage(cost=4))
    run.note_calls(1, Usage(cost=1), Usage(cost=3.5))
    await run.settle(Usage(cost=3))
    assert await run.claim(Usage())
    yield run
    await run.cleanup()


async def test_the_three_are_told_apart(run, budget_command):
    shown = lines(budget_command("show team"))
    assert shown[:2] == [
        "Budget Limit Reported Estimated Reserved Used Starts again",
        "team $10.00 $2.00 $1.00 $4.00 30% never",
    ]
    assert shown[-2:] == ["By user Reported Estimated Reserved", "ada $2.00 $1.00 $4.00"]
    use = budget_command("show team --json")["this_period"]
    assert (use["spent"]["cost"], costs(use), costs(*use["labels"]["user"])) == (
        3,
        (2, 1, 4),
        (2, 1, 4),
    )
    other = await spend(TEAM, reserve={"cost": 8})
    assert other.stopped_by[0].reason.startswith(
        "$3.00 of $10.00 used by the runs that share 'team' "
        "($1.00 of it estimated, $4.00 more reserved)"
    )


async def test_a_run_taken_for_dead_is_charged_its_estimate_until_it_speaks(run, store, use):
    store.end_leases()
    assert (use(), store.total("cost")) == ((2, 1.5, 0), 3.5)
    assert await run.claim(Usage())
    assert (use(), store.total("cost")) == ((2, 1, 4), 7)


async def test_a_call_that_is_abandoned_at_the_end_counts_as_its_estimate(run, use):
    await run.cleanup()
    assert use() == (2, 1.5, 0)


async def test_a_reservation_with_nothing_said_to_be_spare_counts_whole(run, store, use):
    assert await run.claim(Usage(cost=2))
    store.end_leases()
    assert use() == (2, 3.5, 0)


async def test_a_runs_own_release_makes_room_before_the_store_hears_of_it(run, store):
    assert run.remaining(make_state()).cost == 3
    await run.settle(Usage(cost=0.25 - 4))
    await run.unreserve(Usage(cost=4))
    assert (run.remaining(make_state()).cost, store.total("cost")) == (6.75, 7)


async def test_an_estimate_stays_in_its_period(store, budget_command):
    store.set_clock("2030-01-01 12:00:00")
    budget_command("set team --cost 10 --period day")
    await spend(TEAM, most=1, cost=2)
    run = team()
    await run.setup()
    run.note_calls(0, Usage(cost=1), Usage())
    await run.settle(Usage(cost=1))
    assert await run.claim(Usage())
    store.set_clock("2030-01-02 12:00:00")
    await run.settle(Usage(cost=3))
    await run.cleanup()
    shown = budget_command("show team --json")
    assert (costs(shown["last_period"]), costs(shown["this_period"])) == ((2, 1, 0), (3, 0, 0))


async def test_stored_keys_are_shown_whole_and_carried_on(store, use):
    store.load(KEYS)
    assert (use(), store.line()) == ((2, 1.5, 4), [5])
    store.end_leases()
    assert use() == (2, 2.5, 0)
    assert (await spend(TEAM, reserve={"cost": 1})).cost == 5
