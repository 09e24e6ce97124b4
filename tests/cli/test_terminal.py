"""What reaches a terminal or a log: progress, and users' text as text."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

from gepa_stoppers import Result, Supervisor, read_run
from gepa_stoppers_cli._formatting import spend
from tests.cli.helpers import COMMAND, run_process, wait_for

MARKUP = "[red]x[/] [/nope] :smile: \x1b]0;title\x07 \x1b[2J \x9b \r \u202e \ud800 é"
AS_SHOWN = r"[red]x[/] [/nope] :smile: \x1b]0;title\x07 \x1b[2J \x9b \r \u202e \ud800 é"

RULES = f"""
from gepa_stoppers import Stopper, hookimpl

class Odd(Stopper):
    def __call__(self, state):
        return state.iteration >= 2

    def explain(self, state):
        return {MARKUP!r}

@hookimpl
def register_stoppers(register):
    register("odd", Odd)
"""


@pytest.fixture
def marked_up(project):
    """Has markup in a component's name and text, and in the reason for stopping."""
    project.write("rules.py", RULES)
    project.replace("task.py", '{"text": "a"}', repr({"text": MARKUP, "[/b]": "b"}))
    project.append("run.toml", 'plugins = ["rules"]\n[stop]\nodd = true\nmax_evaluations = 99')
    return project


@pytest.fixture
def failing(project):
    """Its first example always fails, with markup in the error."""
    fail = f"    if example['input'] == 'a':\n        raise OSError({MARKUP!r})\n"
    project.replace("task.py", "    with open", f"{fail}    with open")
    return project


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


def test_an_ascii_terminal_gets_escapes(marked_up):
    outcome = run_process("run", marked_up.file, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert outcome.status == 0
    assert AS_SHOWN.replace("é", r"\xe9") in outcome.out


@contextlib.contextmanager
def watched(project, connect=pty.openpty):
    """A run in another process, and the lines of its stdout and stderr as they come."""

    def lines():
        with contextlib.suppress(OSError):  # How Linux says that a terminal's other end has closed.
            yield from screen

    ours, theirs = connect()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "200", "PYTHONUTF8": "1"}
    command = [*COMMAND, "run", project.file]
    process = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    with open(ours, encoding="utf-8") as screen:
        try:
            yield process, lines()
            process.wait(timeout=60)
        finally:
            process.kill()


def test_a_terminal_gets_bars_its_cursor_back_and_no_users_escapes(marked_up):
    with watched(marked_up) as (process, lines):
        shown = "".join(lines)
    assert process.returncode == 0
    assert "━" in shown
    assert "of 99 evaluations used" in shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")
    assert shown.count(AS_SHOWN) >= 3
    assert "\x1b]" not in shown
    assert "\x1b[2J" not in shown


def test_the_first_failure_gets_a_line_of_its_own_above_the_bars(failing):
    with watched(failing) as (_, lines):
        [warning] = [line for line in lines if "evaluate failed" in line]
    assert "\x1b[2Kevaluate failed in task.py, line 8, with 'OSError: [red]x[/]" in warning
    assert "\x1b]" not in warning


@pytest.mark.parametrize("connect", [pty.openpty, os.pipe])
def test_a_first_ctrl_c_is_answered_during_its_grace(project, connect):
    project.append("run.toml", "[stop]\nsignal = {grace = '1h'}")
    project.write("hold", "")
    with watched(project, connect) as (process, lines):
        wait_for(project.folder / "holding")
        process.send_signal(signal.SIGINT)
        notice = next(line for line in lines if "Stopping" in line)
        time.sleep(0.5)  # Or the second would be taken for an echo of the first.
        process.send_signal(signal.SIGINT)
        rest = "".join(lines)
    assert "Stopping (signal: received SIGINT). Send the signal again to cancel the work" in notice
    assert "Stopping" not in rest.rpartition("iteration 1")[2]
    assert process.returncode == 75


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


@pytest.fixture
def abandoned_pipe():
    """As `head` leaves it."""
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_reader_that_leaves_fails_neither_the_run_nor_a_task_that_prints(
    project, abandoned_pipe, flags
):
    project.replace("task.py", "    with open", "    print('scoring', flush=True)\n    with open")
    command = [*COMMAND, "run", project.file, *flags]
    assert subprocess.call(command, stdout=abandoned_pipe, stderr=abandoned_pipe) == 0
    assert (read_run(project.run_dir).result.final_score, project.calls) == (0.06, 24)


def test_a_run_needs_no_stdout_or_stderr(project):
    command = ["sh", "-c", '"$@" >&- 2>&-', "sh", *COMMAND, "run", project.file, "--json"]
    assert subprocess.call(command) == 0
    assert read_run(project.run_dir).result.final_score == 0.06


def test_progress_with_no_reader_leaves_another_program_running(abandoned_pipe):
    program = """
from gepa_stoppers import Supervisor
with Supervisor({"timeout": 60}, observers="progress") as run:
    run.record(score=1)
print(run.result.final_score)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], stderr=abandoned_pipe) == b"1.0\n"
    )
