"""The commands on a run that is not an evolution, and with house limits."""

import pytest

from gepa_stoppers import Supervisor, report_usage
from tests.cli.recorded_runs import record_run


@pytest.fixture
def loop(tmp_path):
    with Supervisor({"max_evaluations": 6}, run_dir=tmp_path / "loop") as run:
        for item in range(10):
            run.once(item, lambda: report_usage(tokens=10, cost=0.25))
            run.record()
    return tmp_path / "loop"


def test_status(cli, loop):
    text, data = cli("status", loop), cli("status", loop, "--json").json

    assert "6 of 6 evaluations" in text.out
    assert "Score" not in text.out
    assert (data["kind"], data["status"], data["result"]["cost"]) == ("loop", "finished", 1.5)
    assert data["result"]["stopped_by"][0]["name"] == "max_evaluations"


def test_status_lists_a_folder_of_runs_though_one_is_damaged(cli, loop, tmp_path):
    record_run(tmp_path / "tuning")
    (tmp_path / "notes").mkdir()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "journal.jsonl").write_text("garbage\n")

    listed, runs = cli("status", tmp_path), cli("status", tmp_path, "--json").json["runs"]

    header, broken, looped, tuned = (" ".join(row.split()) for row in listed.out.splitlines())
    assert (listed.status, header) == (0, "Run Kind Status Best Test Spent Why")
    assert broken == f"broken unreadable {runs[0]['error']}"
    assert looped.startswith("loop loop finished none 6 evaluations, 60 tokens, $1.50, ")
    assert tuned.startswith("tuning evolution finished 0.2400 8 evaluations, ")
    assert tuned.endswith("reached max_iterations (3)")
    assert [run["status"] for run in runs] == ["unreadable", "finished", "finished"]
    assert runs[1] == {"name": "loop", **cli("status", loop, "--json").json}


def test_status_of_a_run_with_another_inside_it_is_its_own(cli, loop):
    record_run(loop / "inner")
    assert cli("status", loop, "--json").json["kind"] == "loop"


def test_replay(cli, loop):
    assert cli("replay", loop, "--stop", "max_cost=1", "--json").json["saved_cost"] == 0.5
    assert "4 of 6 iterations" in cli("replay", loop, "--stop", "max_cost=1").out


def test_report(cli, loop):
    assert cli("report", loop).status == 0
    assert "This loop has made 6 evaluations" in (loop / "report.html").read_text(encoding="utf-8")


def test_stop(cli, tmp_path):
    with Supervisor(run_dir=tmp_path / "loop") as run:
        assert cli("stop", tmp_path / "loop").status == 0
        assert run.wait(30)
    assert run.result.stopped_by[0].name == "stop_request"


def test_house_limits_are_shown_and_hold(cli, project, house):
    house("[stop]\nmax_evaluations = 12")

    assert "house:max_evaluations" in cli("list").out
    assert "house:max_evaluations" in cli("check", project.file).out
    assert cli("run", project.file, "--json").json["total_evaluations"] == project.calls == 12


@pytest.mark.parametrize("command", ["list", "check", "run"])
def test_a_missing_house_file_is_an_error(cli, project, house, command):
    house("").unlink()

    outcome = cli(command, *([] if command == "list" else [project.file]))

    assert (outcome.status, project.calls) == (2, 0)
    assert "GEPA_STOPPERS_HOUSE" in outcome.err
