"""`exec` inside `exec`."""

import json
import subprocess

import httpx2
import pytest

from gepa_stoppers import read_run
from tests.exec.real.conftest import EXEC

pytestmark = pytest.mark.usefixtures("online")

SHARED = ("--stop", 'budget={name="team", cost=100}')


def test_both_count_a_call_a_shared_budget_pays_once_and_a_rerun_nothing(
    session, environment, internet, tmp_path
):
    provider, answers = internet.provider, []
    for _ in range(2):
        inner = [*EXEC, *SHARED, "--run-dir", "inner", "--"]
        command = session(*SHARED, "--run-dir", "outer", "--no-reuse", inside=inner)
        placeholder = command.environment["OPENAI_API_KEY"]
        replies = [command.ask(), command.ask_host(key=placeholder, stream=True)]
        answers.append([each.raise_for_status().text for each in replies])
        assert "Invalid URL" in command.run("curl", "https://wiki.test").stdout
        assert command.end()[0] == 0
    assert (answers[1], provider.billed_calls) == (answers[0], 2)
    for folder in ("inner", "outer"):
        assert read_run(tmp_path / folder).result.cost == pytest.approx(provider.cost)
    show = [*EXEC[:-1], "budget", "show", "team", "--json"]
    shown = json.loads(subprocess.check_output(show, env=environment))
    assert shown["this_period"]["spent"]["cost"] == pytest.approx(provider.cost)


def test_the_outer_limit_ends_both_and_its_gateways_are_the_inner_ones_too(
    session, internet, tmp_path
):
    inner = [*EXEC, "--stop", "max_cost=1", "--run-dir", "inner", "--"]
    command = session("--stop", "max_evaluations=1", "--host", "llm.test", inside=inner)
    assert command.ask_host("llm.test").status_code == 200
    assert read_run(tmp_path / "inner").result.cost == pytest.approx(internet.provider.cost)
    with pytest.raises(httpx2.TransportError):
        command.ask_host("llm.test")
    assert (command.wait()[0], internet.provider.billed_calls) == (124, 1)
