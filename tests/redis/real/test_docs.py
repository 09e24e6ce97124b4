import shlex

import pytest

from tests.budgets.helpers import spend
from tests.guides import follow
from tests.meter.provider import Provider
from tests.samples import run_samples, samples
from tests.telemetry.conftest import receiver  # noqa: F401

PAGE = "plugins/redis/README.md"


def texts(language):
    return [sample.text for sample in samples(PAGE) if sample.language == language]


def test_the_python_sample_leaves_the_flag_clear(server, tmp_path):
    run_samples(PAGE, tmp_path)
    assert server.client.keys() == []
    assert server.client.info("commandstats")["cmdstat_set"]["calls"] == 1


@pytest.mark.anyio
async def test_the_commands_do_what_the_page_says(server):
    def send(line):
        return server.client.execute_command(*shlex.split(line))

    read, reset, set_flag, clear_flag, add_user = "".join(texts("redis")).splitlines()
    send(add_user)
    shared = {"name": "sweep", "url": f"redis://runs:choose-a-password@127.0.0.1:{server.port}"}
    policy = {"redis_budget": {**shared, "evaluations": 3}, "redis_flag": shared}
    await spend(policy)
    assert send(read) == {"evaluations": "3"}
    send(reset)
    send(set_flag)
    assert "the labels are wrong" in (await spend(policy)).explanation
    send(clear_flag)
    assert (await spend(policy)).total_evaluations == 3


@pytest.mark.anyio
async def test_the_stricter_user_can_only_spend_and_look(server, budget_command, cli):
    [rules] = texts("acl")
    url = f"redis://team:choose-a-password@127.0.0.1:{server.port}"
    policy = {"redis_budget": {"name": "team", "url": url}}
    server.set_clock("2030-01-01 12:00:00")
    server.client.execute_command("ACL", "SETUSER", *rules.split()[1:])
    budget_command("set team --cost 2 --period day")
    assert (await spend(policy, reserve={"cost": 1})).cost == 2
    for line in (["show"], ["show", "team"]):
        assert "100%" in cli("budget", *line, "--url", url).out
    for line in (["set", "team", "--cost", "9"], ["reset", "team"]):
        assert cli("budget", *line, "--url", url).status == 2
    assert (await spend(policy, reserve={"cost": 1})).cost == 0
    server.set_clock("2030-01-02 12:00:00")
    assert (await spend(policy, reserve={"cost": 1})).cost == 2
    policy["redis_budget"]["per"] = "tenant"
    assert (await spend(policy, reserve={"cost": 1}, labels={"tenant": "a"})).cost == 2
    assert server.client.keys("gepa-stoppers:share:*") == []


@pytest.mark.within_a_day
def test_the_team_budget_guide(server, tmp_path, receiver):  # noqa: F811
    with Provider() as provider:
        env = provider.environment() | {"WEBHOOK_URL": receiver.url, "LOGNAME": "ci"}
        env["XDG_STATE_HOME"] = str(tmp_path)
        assert follow("docs/guides/team-budget.md", tmp_path, env) == [0, 0, 0]
    assert server.client.hget("gepa-stoppers:budget:research", "evaluations") == "1"
