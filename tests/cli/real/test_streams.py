"""The command as a process, on a terminal, a pipe that nobody reads, or no stream at all."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

from gepa_stoppers import read_run
from tests.cli.helpers import AS_SHOWN, COMMAND, run_process, wait_for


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
