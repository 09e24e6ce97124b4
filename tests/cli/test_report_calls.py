"""The report of a run that made calls."""

import re
import shutil

import httpx2
import pytest

from gepa_stoppers import ModelCall, Supervisor
from gepa_stoppers.testing import make_record
from gepa_stoppers_meter import meter
from tests.cli.recorded_runs import record_agent, record_calls
from tests.cli.test_report import Report
from tests.meter.asking import asking
from tests.meter.provider import Provider, Reply


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    record_agent(run_dir := tmp_path_factory.mktemp("agent"))
    return Report(run_dir)


def test_a_command_is_told_of_in_calls_and_dollars(agent):
    assert re.search(r"This command has made 46 calls in \S+, for an estimated \$1.00", agent.text)
    assert "Calls 46 Calls failed or lost 4 Tokens" in agent.text
    assert not re.search("evaluation|iteration", agent.text, re.IGNORECASE)


@pytest.mark.parametrize(
    "expected",
    [
        "Call 2 took 50% of what all calls cost",
        "1.50 large answered 9,500 500 out $0.50 46",
        "abc123 small 40 times 40 answered $0.40",
        "Failed (HTTP 429) small 3 nothing",
        "Lost before its cost was known large 1 $0.095 estimated",
        "Refused, and not sent (HTTP 403) banned 1 nothing",
        "Sent: 42 answered, 3 failed, 1 lost. Not sent, and so free: 1 reused, 1 refused.",
    ],
)
def test_the_dearest_the_repeated_and_the_failed(agent, expected):
    assert expected in agent.text


def test_a_metered_program_that_repeats_itself_until_it_is_cut_off(tmp_path):
    with Provider() as provider, httpx2.Client(trust_env=False) as client:
        provider.script(Reply(status=500), Reply("word " * 37))
        with meter({"max_cost": 0.0003}, run_dir=tmp_path) as metered:
            while True:
                asking().post(client, provider.url)
    report, sent = Report(tmp_path), len(provider.requests)
    total = f"${metered.result.cost:.6f}".rstrip("0")

    assert f"Sent: {sent - 2} answered, 1 failed, 1 cut." in report.text
    assert f"{sent - 1} times {sent - 2} answered, 1 failed $" in report.text
    assert f"Cut off Stopped by max_cost: {total} of $" in report.text
    assert set(re.findall(r"(\S+) of \S+ spent", report.text)) == {total}
    assert f"Cost {total} Active" in report.text


def test_with_no_price_calls_are_ranked_by_their_tokens(tmp_path):
    record_calls(tmp_path, [make_record(input_tokens=each, cost=None) for each in (10, 30)])
    text = Report(tmp_path).text
    assert "at an unknown cost" in text
    assert "The largest calls Call 2 took 75% of all calls' tokens" in text


def test_what_a_kill_left_reserved_is_not_a_models_spend(tmp_path):
    with Supervisor(run_dir=tmp_path / "live") as run, run.work(tokens=5, cost=2):
        ModelCall().note(make_record(input_tokens=1, cost=0.5))
        shutil.copytree(tmp_path / "live", tmp_path / "killed")
    text = Report(tmp_path / "killed").text
    assert "Reserved by work that never reported \N{EN DASH} 4 $1.50 $1.50 estimated" in text


def test_a_long_list_keeps_each_kind_of_call_and_accounts_for_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("gepa_stoppers_cli._report.calls._MAX_LISTED", 5)
    record_agent(tmp_path)
    report = Report(tmp_path)
    table = report.source.partition('id="calls"')[2]
    listed = re.findall(r'<tr class="\w+"><td data-value="(\d+)"', table)
    assert listed == ["2", "3", "43", "46", "48"]
    assert "it lists 5 of 48 calls" in report.text
    assert "leaves out 43 (40 answered, 2 failed, 1 reused), which cost $0.395." in report.text
