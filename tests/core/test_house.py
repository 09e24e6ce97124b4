"""An organisation's limits."""

import pytest

from gepa_stoppers import (
    ConfigurationError,
    EvolutionConfig,
    Supervisor,
    evolve,
    hookimpl,
    house_limits,
    run_sync,
)
from tests.core.helpers import TRAIN, Ladder, names


def spend(run):
    while True:
        with run.work():
            pass


def test_a_house_limit_is_exact_in_an_evolution(house):
    house("[stop]\nmax_evaluations = 10")
    config = EvolutionConfig(max_concurrent_evals=16)
    result = run_sync(evolve(task := Ladder(), TRAIN, range(500), config=config))
    assert (len(task.evaluations), names(result)) == (10, ["house:max_evaluations"])


def test_a_house_limit_is_exact_in_a_loop_that_never_records(house):
    house("[stop]\nmax_evaluations = 10")
    with Supervisor({"max_evaluations": 1000}) as run:
        spend(run)
    assert (run.result.total_evaluations, names(run.result)) == (10, ["house:max_evaluations"])


def test_only_the_outermost_run_gets_them(house):
    house("[stop]\nmax_evaluations = 10")
    with Supervisor() as outer, Supervisor() as inner:
        assert [len(run.policy.leaves) for run in (outer, inner)] == [1, 0]


def test_the_hook_is_told_the_kind_of_loop():
    class Plugin:
        @hookimpl
        def house_policy(self, kind):
            return {"max_evaluations": 3} if kind == "batch" else None

    with Supervisor(kind="batch", plugins=[Plugin()]) as run:
        spend(run)
    assert (run.result.total_evaluations, names(run.result)) == (3, ["house:max_evaluations"])
    assert house_limits("evolution", plugins=[Plugin()]).leaves == ()


def test_house_observers_are_told(house):
    told = []

    class Plugin:
        @hookimpl
        def register_observers(self, register):
            register("audit", lambda: lambda record, _: told.append(record.score))

    house("[observe]\naudit = true")
    with Supervisor(plugins=[Plugin()]) as run:
        run.record(score=1)
    assert told == [1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs .stop."),
        ("[stop", "house.toml"),
        ("[stops]\ntimeout = 1", "unknown key 'stops'"),
        ("[stop]\nmax_cots = 1", "max_cost"),
        ("strict = 1\n[stop]\ntimeout = 1", "true or false"),
        (None, "house.toml"),
    ],
)
def test_a_broken_or_missing_house_file_is_an_error(house, text, cause):
    path = house(text or "")
    if text is None:
        path.unlink()
    with pytest.raises(ConfigurationError, match=f"GEPA_STOPPERS_HOUSE.*{cause}"), Supervisor():
        pytest.fail("the run began")


@pytest.mark.parametrize("supplies", [["score"], ["score", "cost"]])
def test_a_limit_that_the_loop_cannot_feed_warns_once_or_is_an_error(house, caplog, supplies):
    house(text := "[stop]\nmax_cost = 1\nmax_evaluations = 3")
    with Supervisor(supplies=supplies) as run:
        spend(run)
    assert run.result.total_evaluations == 3
    assert [message.split()[0] for message in caplog.messages] == ["house:max_cost"]

    house(f"strict = true\n{text}")
    with (
        pytest.raises(ConfigurationError, match="house:max_cost needs cost"),
        Supervisor(supplies=supplies) as run,
    ):
        spend(run)
