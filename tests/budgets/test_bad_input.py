import pytest

from gepa_stoppers import ConfigurationError, Supervisor, build_policy

pytestmark = pytest.mark.usefixtures("state_folder")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"lease": 0.5}, "lease: should be greater than or equal to 1"),
        ({"name": "${NO_SUCH_TEAM}"}, r"name: the environment variable NO_SUCH_TEAM is not set"),
        ({"evaluations": 0}, "evaluations: should be greater than 0"),
        ({"tokens": True}, "tokens: should be a number"),
        ({"cost": float("nan")}, "cost: should be a finite number"),
        ({"period": "year"}, "period: should be 'hour', 'day', 'week' or 'month'"),
        ({"per": ""}, "per: .* at least 1 character"),
        ({"url": ""}, "should begin with .*sqlite://"),
        ({"url": "/var/budgets.sqlite"}, "should begin with .*sqlite://"),
        ({"url": "sqlite://budgets.sqlite"}, "is like sqlite:///a/whole/path"),
        ({"cost": -1}, "cost: should be greater than 0"),
        ({"name": "", "cost": 1}, "name: .* at least 1 character"),
        ({"cost": 1, "patience": "soon"}, "patience: should be a number of seconds"),
    ],
)
def test_bad_options_are_refused(options, problem):
    with pytest.raises(ConfigurationError, match=problem):
        build_policy({"budget": {"name": "team", **options}})


def test_a_shared_budget_cannot_be_one_condition_of_several():
    with pytest.raises(ConfigurationError, match="budget"):
        build_policy({"all": {"budget": {"name": "team", "cost": 1}, "timeout": 5}})


@pytest.mark.parametrize("meter", ["tokens", "cost"])
def test_a_loop_must_supply_what_the_budget_limits(meter):
    supervisor = Supervisor({"budget": {"name": "team", meter: 5}}, supplies=["score"])
    with pytest.raises(ConfigurationError, match=f"needs {meter}"), supervisor:
        pass


def test_redis_without_its_plugin_says_what_to_install(monkeypatch):
    monkeypatch.setenv("GEPA_STOPPERS_DISABLE", "gepa-stoppers-redis")
    with pytest.raises(ConfigurationError, match=r"needs the redis extra: .* install .*\[redis\]"):
        build_policy({"budget": {"name": "team", "url": "unix:///not/there.sock"}})
