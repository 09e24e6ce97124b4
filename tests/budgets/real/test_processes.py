"""Whole `gepa-stoppers run` processes, which keep a bill of their own."""

import contextlib
import json
import subprocess
import time

import pytest

from tests.budgets.helpers import PASSWORD

pytestmark = pytest.mark.timeout(600)

TASK = """
import pathlib, time
from gepa_stoppers import Task

def evaluate(candidate, example):
    with open("../bill", "a") as bill:
        bill.write(pathlib.Path.cwd().name + "\\n")
    while not pathlib.Path("../go").exists():
        time.sleep(0.01)
    time.sleep(0.02)
    return len(candidate["text"]) / 10_000

task = Task({"text": "a"}, evaluate, lambda name, candidate, trials: candidate[name] + "a")
"""
RUN = """
trainset = "train.json"
run_dir = "run"
task.use = "task.py:task"
evolution = {{ max_iterations = 10000, max_concurrent_evals = 5 }}
stop.budget = {{ name = "team", evaluations = 1000, url = "{url}", patience = {patience} }}
"""


class Fleet:
    def __init__(self, folder, url, stack):
        self.folder, self._url, self._stack = folder, url, stack
        (folder / "bill").touch()

    def start(self, size, patience=60):
        """Evaluations wait until every process has begun one, so that all of them compete."""
        processes = [self.launch(f"job{number}", patience) for number in range(size)]
        self.wait_until(lambda bill: len(set(bill)) == size)
        (self.folder / "go").touch()
        return processes

    def launch(self, name, patience=60, command=("run", "run.toml", "--json")):
        home = self.folder / name
        home.mkdir(exist_ok=True)
        (home / "task.py").write_text(TASK)
        (home / "train.json").write_text(json.dumps([{"row": row} for row in range(10)]))
        (home / "run.toml").write_text(RUN.format(url=self._url, patience=patience))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(["gepa-stoppers", *command], cwd=home, **pipes)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def bill(self):
        return (self.folder / "bill").read_text().split()

    def wait_until(self, condition):
        deadline = time.monotonic() + 300
        while not condition(self.bill()):
            assert time.monotonic() < deadline
            time.sleep(0.005)


@pytest.fixture
def fleet(store, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Fleet(tmp_path, store.url, stack)


def output_of(process, status=0):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == status, errors
    assert PASSWORD not in output + errors
    return output


def test_eight_processes_run_exactly_the_budget(store, fleet):
    results = [json.loads(output_of(process)) for process in fleet.start(8)]
    assert len(fleet.bill()) == store.total("evaluations") == 1000
    assert sum(result["total_evaluations"] for result in results) == 1000
    assert {result["stopped_by"][0]["name"] for result in results} == {"budget"}


@pytest.mark.parametrize("store", ["redis"], indirect=True)  # It is slow.
def test_killed_processes_never_take_the_fleet_past_the_budget(store, fleet):
    processes = fleet.start(8)
    for number, process in enumerate(processes[:3], 1):
        fleet.wait_until(lambda bill, due=150 * number: len(bill) >= due)
        process.kill()
        assert process.wait() < 0
    for process in [*processes[3:], fleet.launch("job0")]:
        output_of(process)
    assert store.total("evaluations") == 1000
    # A victim may have claimed one evaluation for each of its five workers, and not begun it.
    assert 1000 - 3 * 5 <= len(fleet.bill()) <= 1000
