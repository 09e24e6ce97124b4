"""What reaches a terminal or a log: progress, and users' text as text."""

import time

import pytest

from gepa_stoppers import Result, Supervisor
from gepa_stoppers_cli._formatting import spend
from tests.cli.helpers import AS_SHOWN, MARKUP


def test_markup_stays_text_in_every_command(cli, marked_up):
    expected = {("check", marked_up.file): 1, ("run", marked_up.file): 2}
    for command, count in {**expected, ("status", marked_up.run_dir): 3}.items():
        status, out, _ = cli(*command)
        assert (status, out.count(AS_SHOWN)) == (0, count)
        assert "[/b]" in out
        assert "\x1b" not in out
    result = cli("run", marked_up.file, "--json").json
    assert result["evolved_components"]["text"].startswith(MARKUP)


def test_markup_stays_text_in_an_error(cli, project):
    project.append("task.py", f"raise ValueError({MARKUP!r})")
    assert AS_SHOWN in cli("run", project.file).err


@pytest.mark.parametrize("evaluations", [2, 4])  # Within the baseline, and at its end.
def test_failed_evaluations_are_counted_with_their_cause_as_text(cli, failing, evaluations):
    ran = cli("run", failing.file, f"--stop=max_evaluations={evaluations}")
    for out in (ran.out, cli("status", failing.file).out):
        assert f"Failed      1 evaluation, last with OSError: {AS_SHOWN}\n" in out


def test_large_figures_read_well():
    result = Result(total_evaluations=1, total_tokens=12345, cost=1234.5, elapsed_seconds=59.96)
    assert spend(result) == "1 evaluation, 12,345 tokens, $1,234.50, 1m00s"


def test_a_log_gets_a_plain_line_at_each_end_and_for_each_new_best(cli, project):
    project.append("run.toml", 'search = "gepa"')
    lines = cli("run", project.file, "--stop", "max_evaluations=14").err.splitlines()
    lines = [line for line in lines if line.startswith("iteration")]
    assert [line.split(" | ")[:2] + line.split(" | ")[3:4] for line in lines] == [
        ["iteration 0", "best none", "max_evaluations 0%"],
        ["iteration 1", "best 0.0200", "max_evaluations 57%"],
        ["iteration 2", "best 0.0300", "max_evaluations 86%"],
        ["iteration 2", "best 0.0300", "max_evaluations 100%"],
    ]


@pytest.mark.parametrize(
    ("observe", "lines"), [("{progress = false}", 0), ("['progress']", 7), ("{progress = '1h'}", 7)]
)
def test_a_run_file_that_names_progress_replaces_the_default(cli, project, observe, lines):
    project.replace("run.toml", "[task]", f"observe = {observe}\n[task]")
    assert cli("run", project.file).err.count(" | best ") == lines


def test_lines_keep_coming_while_any_loops_work_is_slow(capsys):
    printed = ""
    with Supervisor({"timeout": 60}, observers={"progress": 0.01}) as run:
        while printed.count("\n") < 4:
            with run.work():
                time.sleep(0.01)
            printed += capsys.readouterr().err
    assert run.stopped_by == ()
