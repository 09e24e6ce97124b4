"""What only a file has: a place, a format, and ways to break."""

import contextlib
import sqlite3
import stat
from pathlib import Path

import pytest

from gepa_stoppers import ConfigurationError, Supervisor
from gepa_stoppers_budgets import BudgetStopper, _sqlite, open_store
from tests.budgets.helpers import cost_of, dollar, spend, team

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("store")]


@pytest.fixture
def store(file, monkeypatch):
    monkeypatch.setenv("STORE_URL", file.url)
    return file


def connected(file):
    return contextlib.closing(sqlite3.connect(file.path, isolation_level=None))


async def test_the_default_is_a_private_file_that_a_run_makes(state_folder, cli, monkeypatch):
    assert "No budget is stored" in cli("budget", "show").out
    assert not state_folder.exists()
    monkeypatch.setenv("REDIS_URL", "not for this stopper")
    policy = {"budget": {"name": "me", "cost": 2}}
    assert [(await spend(policy, cost=1)).cost for _ in range(2)] == [2, 0]
    assert stat.S_IMODE(state_folder.stat().st_mode) == 0o700


def test_urls_that_lead_to_one_file_name_one_budget(file, monkeypatch):
    monkeypatch.setenv("HOME", str(file.path.parent))
    urls = [
        file.url,
        f"sqlite:///{file.path}",
        f"sqlite://~/../{file.path.parent.name}/{file.path.name}",
    ]
    assert len({BudgetStopper("team", url=url).budget_id for url in urls}) == 1


async def test_a_folder_that_is_missing_is_not_made(file):
    with pytest.raises(ConfigurationError, match="cannot be used: its folder does not exist"):
        await spend(team(cost=1, url=f"sqlite://{file.path.parent}/unmounted/budgets.sqlite"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:5000],
        lambda data: b"not a database " * 100,
        lambda data: data[:4096] + bytes(4096) + data[8192:],
        lambda data: data[:8192] + b"\xff" * 4096,
        lambda data: data.replace(b'{"cost": "2"}', b'{"cost": "0"}'),
        lambda data: data.replace(b'{"cost": "2"}', b'{"cost": "\xff"}'),
        lambda data: data.replace(b"budget:team", b"budget:tram"),
        lambda data: data.replace(b"tablehashes", b"table\xacashes"),
    ],
    ids=["emptied", "cut", "overwritten", "table", "index", "digit", "encoding", "key", "schema"],
)
async def test_a_damaged_file_is_an_error_and_is_left_as_it_is(file, cli, damage):
    await spend(team(cost=2), cost=1)
    open_store(file.url)._close()
    with connected(file) as other:
        other.execute("VACUUM")  # So that the totals are in the file just once.
    file.path.write_bytes(damaged := damage(file.path.read_bytes()))
    with pytest.raises(ConfigurationError, match=r"budgets.sqlite is damaged .* Restore it"):
        await spend(team(cost=2), cost=1)
    shown = cli("budget", "show", "--url", file.url)
    assert (shown.status, "is damaged" in shown.err) == (2, True)
    assert file.path.read_bytes() == damaged


@pytest.mark.parametrize("meter", ["evaluations", "tokens"])
def test_a_limit_that_no_store_can_hold_is_refused(meter):
    with pytest.raises(ConfigurationError, match=f"{meter}: should be"):
        BudgetStopper("team", **{meter: 2**63})


def test_a_name_that_no_store_can_hold_is_refused(file, cli):
    done = cli("budget", "set", "te\udcfam", "--cost=1", "--url", file.url)
    assert (done.status, "should be UTF-8" in done.err) == (2, True)


@pytest.mark.parametrize("version", [0, 2])
async def test_another_programs_file_or_a_later_format_is_refused(file, version):
    with connected(file) as other:
        other.executescript(f"CREATE TABLE hashes (a, b, c); PRAGMA user_version = {version}")
    for _ in range(2):
        with pytest.raises(ConfigurationError, match="another program, or a later release"):
            await spend(team(cost=1))


async def test_a_live_run_puts_its_spending_back_in_a_file_that_was_deleted(file):
    async with Supervisor(team(cost=3)) as run:
        await dollar(run)
        with open_store(file.url)._lock:
            for each in file.path.parent.iterdir():
                each.unlink()
        await dollar(run)
    with connected(file) as other:
        query = "SELECT fields FROM hashes WHERE key = 'gepa-stoppers:budget:team'"
        assert other.execute(query).fetchall() == [('{"cost": "2"}',)]


async def test_a_file_that_stays_locked_is_an_outage(file, monkeypatch):
    monkeypatch.setattr(_sqlite, "_LOCK_SECONDS", 0.01)
    await spend(team(cost=5), most=1, cost=1)
    with connected(file) as other:
        async with Supervisor(team(cost=5, patience=0.05)) as run:
            other.execute("BEGIN IMMEDIATE")
            try:
                await dollar(run)
            finally:
                other.execute("ROLLBACK")
    assert (run.result.cost, run.result.interrupted, file.total("cost")) == (0, True, 1)
    assert "database is locked" in run.result.explanation


async def test_version_1_is_shown_whole_and_carried_on(file, budget_command):
    """One run has ended, and one was killed in a call. Never regenerate the fixture."""
    with connected(file) as other:
        other.executescript((Path(__file__).parent / "fixtures/version-1.sql").read_text())
    file.set_clock("2030-01-01 13:00:00")
    shown = budget_command("show team --json")
    parts = {part["value"]: cost_of(part["this_period"]) for part in shown["parts"]}
    assert (shown["run_limit"], shown["period"], parts) == (
        {"cost": 5},
        "day",
        {"a/b": (2, 0), "c": (3, 0)},
    )
    budget = team(cost=5, period="day", per="tenant")
    assert (await spend(budget, reserve={"cost": 1}, labels={"tenant": "c"})).cost == 2
