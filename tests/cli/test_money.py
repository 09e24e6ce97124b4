"""Reported, estimated and reserved money, wherever the command shows it."""

import re
import threading
import time

import pytest

from gepa_stoppers import ModelCall, Supervisor
from gepa_stoppers.testing import make_record
from gepa_stoppers_cli.commands import summarize
from tests.cli.recorded_runs import record_calls

REPORTED = make_record(model="large", input_tokens=10, cost=0.5)
ESTIMATED = make_record(model="large", outcome="lost", input_tokens=5, cost=0.25, estimated=True)
BOTH = "$0.75 ($0.50 reported, $0.25 estimated)"


def page(cli, run_dir):
    assert cli("report", run_dir).status == 0
    body = (run_dir / "report.html").read_text(encoding="utf-8").partition("<body")[2]
    return " ".join(re.sub("<.*?>", " ", body).split())


@pytest.mark.parametrize(
    ("records", "shown"),
    [([REPORTED], "$0.50"), ([ESTIMATED], "$0.25 estimated"), ([REPORTED, ESTIMATED], BOTH)],
)
def test_summaries_name_only_the_parts_that_there_are(cli, tmp_path, capfd, records, shown):
    summarize(record_calls(tmp_path / "runs/one", records), [], 0)
    for text in capfd.readouterr().err, cli("status", "runs/one").out, cli("status", "runs").out:
        assert f" tokens, {shown}, " in text
        assert "reserved" not in text.lower()


def test_a_live_run_has_not_spent_what_it_has_reserved(cli, tmp_path):
    with Supervisor({"max_cost": 5}, run_dir=(run_dir := tmp_path / "runs/one")):
        for record in REPORTED, ESTIMATED:
            ModelCall().note(record)
        with (call := ModelCall()).reserve(tokens=10, cost=2):
            alone, listed = cli("status", run_dir).out, cli("status", "runs").out
            result, report = cli("status", run_dir, "--json").json["result"], page(cli, run_dir)
            call.settle(REPORTED)
    assert BOTH in alone
    assert re.search(r"Reserved +\$2.00 for work in flight", alone)
    assert "($2.00 more reserved)" in listed
    assert [result[key] for key in ("cost", "estimated_cost", "reserved_cost")] == [0.75, 0.25, 2]
    assert "Cost $0.75 Of that, estimated $0.25 Reserved, not spent $2.00" in report
    assert "Model not recorded" not in report


def test_the_report_puts_a_lost_call_under_its_model(cli, tmp_path):
    record_calls(tmp_path, [REPORTED, ESTIMATED, make_record(input_tokens=1, cost=0.125)])
    report = page(cli, tmp_path)
    assert "large 2 15 $0.75 $0.25 estimated a-model 1 1 $0.125 The dearest" in report
    assert "$0.875 ($0.625 reported, $0.25 estimated)" in report


def test_the_report_of_a_run_that_was_billed_in_full_says_nothing_of_the_rest(cli, tmp_path):
    record_calls(tmp_path, [REPORTED])
    assert not re.search("estimated|reserved", page(cli, tmp_path), re.IGNORECASE)


def test_progress_shows_each_part_and_who_waits_for_room(capfd):
    def ask(call):
        with call.reserve(tokens=10, cost=3):
            call.settle(REPORTED)

    seen = ""
    with Supervisor({"max_cost": 5}, observers={"progress": 0.01}):
        for record in REPORTED, ESTIMATED:
            ModelCall().note(record)
        first, second = ModelCall(), threading.Thread(target=ask, args=[ModelCall()])
        with first.reserve(tokens=10, cost=2):
            second.start()
            while not (line := re.search(".*waiting.*\n", seen)):  # The test's timeout ends this.
                time.sleep(0.01)
                seen += capfd.readouterr().err
            first.settle(REPORTED)
        second.join()
    assert BOTH in line[0]
    assert "| $2.00 reserved | 1 call waiting for room | max_cost 15%" in line[0]
    assert not re.search("reserved|waiting", capfd.readouterr().err.splitlines()[-1])
