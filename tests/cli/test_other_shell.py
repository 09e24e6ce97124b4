"""Signals, `status`, `stop` and `replay`, and journals that cannot be used."""

import json
import os
import resource
import signal
import subprocess

import pytest

from gepa_stoppers import read_run
from tests.cli.helpers import COMMAND, run_process, wait_for


@pytest.fixture
def start(project):
    """Starts a run in another process, which waits in its second iteration until released."""
    processes = []

    def start(waits_at="holding"):
        project.write("hold", "")
        command = [*COMMAND, "run", project.file, "--json"]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        wait_for(project.folder / waits_at)
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def release(project):
    (project.folder / "hold").unlink()


@pytest.mark.parametrize(
    ("number", "policy"),
    [(signal.SIGINT, ""), (signal.SIGTERM, "all = {signal = true, max_evaluations = 999}")],
)
def test_a_signal_ends_a_run_cleanly_and_it_resumes(cli, project, start, number, policy):
    project.append("run.toml", f"[stop]\n{policy}")
    process = start()
    process.send_signal(number)
    release(project)
    result = json.loads(process.communicate(timeout=60)[0])
    assert process.returncode == 75
    assert result["explanation"] == f"signal: received {number.name}"
    assert cli("status", project.run_dir, "--json").json["status"] == "interrupted"

    resumed = cli("run", project.file, "--json")
    assert (resumed.status, resumed.json["total_iterations"], project.calls) == (0, 5, 24)


def test_sigterm_during_a_slow_import_is_an_interruption(project, start):
    project.append("task.py", "Path('importing').touch()\ntime.sleep(100)")
    process = start(waits_at="importing")
    process.terminate()
    assert process.communicate(timeout=60) == (b"", b"Interrupted.\n")
    assert process.returncode == 75


def test_a_running_run_is_seen_guarded_and_stopped(cli, project, start):
    process = start()
    seen = cli("status", project.run_dir).out
    assert "Status      running\n" in seen
    assert seen.endswith("text:\naa\n")

    second = cli("run", project.file)
    assert second.status == 1
    assert "is in use by another run" in second.err

    assert "Asked the run" in cli("stop", project.run_dir).out
    release(project)
    result = json.loads(process.communicate(timeout=60)[0])
    assert process.returncode == 0
    assert [cause["name"] for cause in result["stopped_by"]] == ["stop_request"]
    assert (
        cli("status", project.run_dir, "--json").json["result"]["stopped_by"]
        == result["stopped_by"]
    )
    assert "Its status is finished" in cli("stop", project.run_dir).out


def test_a_killed_run_is_told_apart_and_resumes(cli, project, start):
    process = start()
    process.kill()
    process.wait()
    assert cli("status", project.run_dir, "--json").json["status"] == "killed"
    release(project)
    assert cli("run", project.file, "--json").json["evolved_components"] == {"text": "aaaaaa"}
    assert "(attempt 2)" in cli("status", project.run_dir).out


@pytest.mark.parametrize("command", [["status"], ["stop"], ["report"], ["replay", "--stop=signal"]])
def test_a_folder_with_no_run_is_bad_input(cli, tmp_path, command):
    outcome = cli(*command, "nowhere")
    assert (outcome.status, (tmp_path / "nowhere").exists()) == (2, False)
    assert "holds no run" in outcome.err


@pytest.mark.parametrize("command", ["status", "stop", "report"])
def test_a_run_file_stands_for_its_run_dir(cli, project, command):
    cli("run", project.file, "--stop=max_evaluations=4")
    project.write("task.py", "raise ImportError")
    by_file = cli(command, "a project/run.toml")
    assert (by_file.status, by_file) == (0, cli(command, project.run_dir))


def test_replay_says_what_would_be_saved_and_lost(cli, project, tmp_path):
    cli("run", project.file)
    before = project.journal.read_bytes()
    (tmp_path / "halt").touch()
    flags = ["--stop=score_threshold=0.03", '--stop=file={path = "halt", remove_on_stop = true}']
    out = cli("replay", project.run_dir, *flags).out
    assert "After         2 of 5 iterations\n" in out
    assert "Saved         12 evaluations, 120 tokens, $0.12, " in out
    assert "Score lost    0.0300 (0.0300, not 0.0600)\n" in out
    assert "Not replayed  file" in out

    answer = cli("replay", project.run_dir, "--json", *flags).json
    assert (answer["saved_evaluations"], answer["not_replayed"]) == (12, ["file"])
    assert answer["result"]["evolved_components"] == {"text": "aaa"}
    assert "Would not stop" in cli("replay", project.run_dir, "--stop=timeout=1h").out
    assert (tmp_path / "halt").exists()
    assert (project.journal.read_bytes(), project.calls) == (before, 24)


def test_replay_of_a_run_file_knows_its_plugins_and_leaves_its_task_alone(cli, project):
    rules = """from gepa_stoppers import hookimpl
@hookimpl
def register_stoppers(register):
    register("after", lambda n: lambda state: state.iteration >= n)
"""
    project.write("rules.py", rules)
    project.append("run.toml", 'plugins = ["rules"]')
    cli("run", project.file)
    project.write("task.py", "raise ImportError")
    assert "2 of 5 iterations" in cli("replay", "a project/run.toml", "--stop=after=2").out

    project.replace("run.toml", 'run_dir = "run"', "")
    outcome = cli("replay", project.file, "--stop=after=2")
    assert outcome.status == 2
    assert "has no run_dir" in outcome.err


def test_replay_does_not_take_a_setting_for_a_misspelled_stopper(cli, project):
    outcome = cli("replay", project.file, "--stop=max_iterations=2")
    assert outcome.status == 2
    assert "max_iterations belongs under evolution" in outcome.err


def test_report_prints_the_page_that_it_wrote(cli, project):
    cli("run", project.file)
    assert cli("report", project.run_dir).out == f"{project.run_dir / 'report.html'}\n"
    assert "aaaaaa" in (project.run_dir / "report.html").read_text(encoding="utf-8")


def change_the_data(project):
    project.append("train.csv", "e,v")


def damage_a_line(project):
    lines = project.journal.read_bytes().splitlines(keepends=True)
    project.journal.write_bytes(b"".join([*lines[:4], b"garbage\n", *lines[5:]]))


def come_from_a_newer_release(project):
    project.replace("run/journal.jsonl", '"version":', '"version":9')


@pytest.mark.parametrize(
    ("spoil", "status", "message"),
    [
        (change_the_data, 2, "holds a run with another trainset"),
        (damage_a_line, 1, "line 5"),
        (come_from_a_newer_release, 1, "Upgrade"),
    ],
)
def test_a_journal_that_cannot_be_resumed_is_refused_and_left_alone(
    cli, project, spoil, status, message
):
    cli("run", project.file, "--stop", "max_evaluations=10")
    spoil(project)
    before = project.journal.read_bytes(), project.calls
    for command in ("check", "run"):
        outcome = cli(command, project.file)
        assert outcome.status == status
        assert message in outcome.err
    assert (project.journal.read_bytes(), project.calls) == before


def test_a_full_disk_is_an_error_and_the_run_resumes(cli, project):
    limit = (resource.RLIMIT_FSIZE, (4000, 4000))
    project.append("task.py", f"import resource\nresource.setrlimit(*{limit})")
    # Bytecode written under the limit would be cut short, and break later imports.
    outcome = run_process("run", project.file, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert outcome.status == 1
    assert f"Error: cannot write {project.journal}" in outcome.err
    assert "Traceback" not in outcome.err
    assert read_run(project.run_dir).result.total_evaluations > 0

    project.replace("task.py", "resource.setrlimit", "print")
    assert cli("run", project.file, "--json").json["total_iterations"] == 5


def test_outputs_that_are_not_json_do_not_end_a_run(cli, project):
    odd = r'output=[b"\xff", object(), float("nan"), "\ud800"], tokens=10'
    project.replace("task.py", "tokens=10", odd)
    outcome = cli("run", project.file, "--json")
    assert (outcome.status, outcome.json["final_score"]) == (0, 0.06)
