"""How `run` and `exec` end as real processes: on a signal, a kill, or a thread that hangs."""

import json
import signal
import subprocess
import sys
import time

import pytest

from gepa_stoppers import read_run
from tests.cli.helpers import COMMAND, run_process, wait_for

SIGNALS = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda n: n.name)
PAST_AN_ECHO = 0.15

# It stays in the run's last hook, after the policy's stoppers have gone, until it is released.
SLOW_ENDING = """
import time
from pathlib import Path
from gepa_stoppers import hookimpl

@hookimpl
def on_run_end():
    Path("ending").touch()
    while Path("hold").exists():
        time.sleep(0.01)
"""
# It outlives SIGTERM, so `exec` has to wait for it after the run has ended.
STUBBORN = """
import signal, time
from pathlib import Path
signal.signal(signal.SIGTERM, lambda *_: Path("ending").touch())
Path("holding").touch()
time.sleep(100)
"""
HANGS_IN_A_POOL = """
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor()
def evaluate(candidate, example):
    return pool.submit(lambda: Path("hung").touch() or time.sleep(1000)).result()
"""


@pytest.fixture
def start(project):
    processes = []

    def start(*arguments):
        project.write("hold", "")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*COMMAND, *arguments]
        processes.append(subprocess.Popen(command, cwd=project.folder, text=True, **pipes))
        wait_for(project.folder / "holding")
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def signal_again_as_it_ends(process, project, number):
    process.send_signal(number)
    wait_for(project.folder / "ending")
    time.sleep(PAST_AN_ECHO)
    process.send_signal(number)
    time.sleep(PAST_AN_ECHO)
    (project.folder / "hold").unlink()
    out, err = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in err) == (75, False)
    assert f"Interrupted  signal: received {number.name}" in out + err
    return err


@SIGNALS
def test_a_second_signal_leaves_the_summary_of_run(project, start, number):
    project.write("slow.py", SLOW_ENDING)
    project.append("run.toml", 'plugins = ["slow"]\n[stop]\nsignal = { grace = 0 }')
    err = signal_again_as_it_ends(start("run", "run.toml"), project, number)
    assert "To resume, run the same command" in err


@SIGNALS
def test_a_second_signal_leaves_the_summary_of_exec(project, start, number):
    process = start("exec", "--run-dir=run", "--", sys.executable, "-c", STUBBORN)
    assert "To go on, run the same command" in signal_again_as_it_ends(process, project, number)


def test_exec_gives_its_summary_however_often_it_is_interrupted(project, start):
    process = start("exec", "--", sys.executable, "-c", STUBBORN)
    process.send_signal(signal.SIGINT)
    wait_for(project.folder / "ending")
    for _ in range(4):
        time.sleep(PAST_AN_ECHO)
        process.send_signal(signal.SIGINT)
    err = process.communicate(timeout=60)[1]
    assert (process.returncode, "signal: received SIGINT" in err) == (75, True)


def test_a_signal_after_the_summary_leaves_the_exit_status(project, start):
    late = "lambda: [signal.raise_signal(each) for each in (signal.SIGINT, signal.SIGTERM)]"
    project.append("task.py", f"import atexit, signal\natexit.register({late})")
    process = start("run", "run.toml")
    (project.folder / "hold").unlink()
    err = process.communicate(timeout=60)[1]
    assert (process.returncode, "KeyboardInterrupt" in err) == (0, False)


def test_work_has_the_whole_of_a_house_files_grace(project, start, house):
    house("[stop]\nsignal = { grace = 60 }")
    process = start("run", "run.toml", "--json")
    process.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(7)  # Past the default grace.
    (project.folder / "hold").unlink()
    out, err = process.communicate(timeout=60)
    assert json.loads(out)["explanation"] == "house:signal: received SIGTERM"
    assert "Send the signal again" in err


def test_exec_leaves_a_signal_to_the_house_files_stopper(start, house):
    house("[stop]\nsignal = { grace = 60 }")
    process = start("exec", "--", sys.executable, "-c", STUBBORN)
    process.terminate()
    assert "Interrupted  house:signal: received SIGTERM\n" in process.communicate(timeout=60)[1]


def test_status_dates_its_limits_and_has_no_dead_process_listening(cli, project, start):
    project.append("run.toml", "[stop]\nmax_evaluations = 20")
    process = start("run", "run.toml")
    while not read_run(project.run_dir).limits:
        time.sleep(0.05)
    running = cli("status", project.run_dir).out
    process.kill()
    process.wait()
    killed = cli("status", project.run_dir).out
    (project.folder / "hold").unlink()
    cli("run", project.file)
    seen = (running, killed, cli("status", project.run_dir).out)
    assert all("of 20 evaluations used" in out for out in seen)
    assert ["Limits      as last recorded" in out for out in seen] == [True, True, False]
    assert ["signal: listening" in out for out in seen] == [True, False, False]


def test_a_job_that_hangs_in_the_tasks_own_pool_does_not_hold_up_the_exit(project):
    project.replace("task.py", "def evaluate(", "def unused(")
    project.replace("task.py", "task = Task(", HANGS_IN_A_POOL + "task = Task(")
    project.append("run.toml", '[stop]\nfile = { path = "hung", grace = 0, interrupts = false }')

    outcome = run_process("run", project.file)

    assert outcome.status == 0
    assert "without the task's threads" in outcome.err
