"""Limits that are stored in Redis, their periods, and the `budget` command."""

import contextlib
import contextvars
import random
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from gepa_stoppers import ConfigurationError, EvolutionConfig, Supervisor, evolve, report_usage
from gepa_stoppers_redis import RedisBudgetStopper, _budget
from gepa_stoppers_redis._scripts import _source
from tests.redis.helpers import PASSWORD, eventually, spend
from tests.redis.real.relay import Relay

pytestmark = pytest.mark.anyio
TEAM = {"redis_budget": "team"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def team(**options):
    return RedisBudgetStopper("team", **options)


def cost_of(use):
    return use["spent"]["cost"], use["reserved"]["cost"]


async def dollar(run):
    async with run.work(cost=1):
        report_usage(cost=1)


@pytest.mark.parametrize(("own", "allowed"), [({}, 5), ({"cost": 99}, 5), ({"cost": 2}, 2)])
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
    house('[stop]\nredis_budget = { name = "team", cost = 3, labels = { user = "ada" } }')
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


async def test_a_run_draws_on_a_new_period_and_a_call_counts_where_it_ends(server, budget_command):
    server.set_clock("2028-02-29 23:59:50")
    budget_command("set team --cost 3 --period month")
    async with Supervisor(team(lease="1h")) as run:
        await dollar(run)
        await dollar(run)
        async with run.work(cost=1):
            server.set_clock("2028-03-01 00:00:00")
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
    server.set_clock("2028-05-01 00:00:00")
    assert team().spent().cost == 0
    assert budget_command("show team --json")["last_period"] is None


def test_periods_are_the_calendars(server):
    rng = random.Random(0)
    script = _source("warn").rpartition("open()")[0] + "return {bounds(ARGV[2], tonumber(ARGV[3]))}"
    for _ in range(300):
        day = datetime(rng.choice([2000, 2027, 2028, 2100]), 1, 1, tzinfo=UTC)
        day += timedelta(rng.choice([rng.randrange(366), 0, 58, 59, 60, 364]))
        monday, first = day - timedelta(day.weekday()), day.replace(day=1)
        for period, *bounds in (
            ("day", day, day + timedelta(1)),
            ("week", monday, monday + timedelta(7)),
            ("month", first, (first + timedelta(32)).replace(day=1)),
        ):
            now = day.timestamp() + rng.choice([0, 86399])
            found = server.client.eval(script, 1, "key", '{"name": "a"}', period, now)
            assert found == [each.timestamp() for each in bounds]


@pytest.mark.parametrize(("change", "cost"), [("--cost 6", 6), ("--cost 1", 2)])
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


@pytest.mark.parametrize("lags", [False, True])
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


async def test_a_silent_runs_reservation_is_spent_until_it_speaks_again(server, budget_command):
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


async def test_limits_do_not_lag_behind_the_last_piece_of_work(server):
    async with Supervisor(team(cost=1)) as run:
        async with run.work(cost=0.5):
            report_usage(cost=0.25)
        await anyio.wait_all_tasks_blocked()
    assert (run.limits[0].used, run.limits[0].explanation[:14]) == (0.25, "$0.25 of $1.00")


async def test_show_lists_budgets_and_labels_and_reset_keeps_the_limit(server, budget_command):
    assert "No budget is stored" in budget_command("show")
    budget_command("set team --cost 10")
    server.client.hset("gepa-stoppers:budget:team", "cost", 1)  # As an older release leaves it.
    await spend(team(labels={"user": "ada\x1b[2J", "project": "x"}), most=2, cost=2)
    await spend(team(labels={"user": "bo"}), most=1, cost=3)
    await spend(RedisBudgetStopper("own", tokens=50), most=1, tokens=7)

    listed = [" ".join(line.split()) for line in budget_command("show").splitlines()]
    assert listed[1:] == [
        "own each run's own 7 tokens 0 tokens 0 tokens never",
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


async def test_deleting_the_totals_by_hand_also_forgets_the_labels(server, budget_command):
    budget_command("set team --cost 10 --period month")
    await spend(TEAM, most=1, cost=2)
    server.client.delete("gepa-stoppers:budget:team")
    assert budget_command("show team --json")["this_period"]["labels"] == {}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("set team", "needs a limit"),
        ("set team --period month", "needs a limit"),
        ("set team --cost nan", "--cost is a number above 0"),
        ("set team --tokens 1.5", "--tokens is a whole number"),
        ("set team --cost 5 --period year", "--period is day, week, month or none"),
        ("show team", "has no budget 'team'"),
        ("reset team", "has no budget 'team'"),
    ],
)
def test_bad_commands_store_nothing(server, cli, line, message):
    done = cli("budget", *line.split())
    assert (done.status, server.client.keys()) == (2, [])
    assert message in done.err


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


@pytest.mark.parametrize("new_count", ["period", "reset"])
async def test_a_lapsed_reservation_is_not_refunded_to_a_new_count(
    server, budget_command, new_count
):
    server.set_clock("2030-01-01 12:00:00")
    budget_command("set team --cost 10 --period day")
    async with Supervisor(team(lease="1h")) as run, run.work(cost=6):
        server.set_clock("2030-01-02 12:00:00" if new_count == "period" else "2030-01-01 14:00:00")
        budget_command("show team" if new_count == "period" else "reset team")
        await anyio.to_thread.run_sync(contextvars.Context().run, spend_elsewhere, 8)
        report_usage(cost=1)
    assert cost_of(budget_command("show team --json")["this_period"]) == (9, 0)


def spend_elsewhere(cost, **options):
    with Supervisor(team(**options)) as run, run.work(cost=cost):
        pass
    return run.result


async def test_a_run_inside_another_on_the_same_budget_is_charged_once(budget_command):
    budget_command("set team --cost 1")
    async with Supervisor(TEAM):
        assert (await spend(TEAM, most=1, reserve={"cost": 0.6})).cost == 0.6
    spent = budget_command("show team --json")["this_period"]["spent"]
    assert (spent["cost"], spent["evaluations"]) == (0.6, 1)


async def test_a_wait_for_a_holder_that_is_waiting_too_comes_to_an_end(budget_command, monkeypatch):
    monkeypatch.setattr(_budget, "_LEASES_TO_WAIT", 0.01)
    budget_command("set team --cost 1")
    async with Supervisor(TEAM) as run, run.work(cost=0.6):
        result = await anyio.to_thread.run_sync(contextvars.Context().run, spend_elsewhere, 0.6)
    assert result.interrupted
    assert "reservations have not changed for 0.3 s" in result.explanation
