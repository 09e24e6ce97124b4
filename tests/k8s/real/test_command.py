"""The page's run file under the shipped Job, with the Job controller reading each exit status."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.k8s.helpers import PATIENCE_SECONDS, eventually
from tests.samples import samples

TASK = """
import time
from gepa_stoppers import Task

def evaluate(candidate, example):
    with open("paid.log", "a") as log:
        log.write(f"{candidate['version']} {example['id']}\\n")
    time.sleep(0.1)
    return int(candidate["version"]) / 1000

task = Task({"version": "0"}, evaluate, lambda _, parent, trials: str(int(parent["version"]) + 1))
"""


class Container(ExitStack):
    def __init__(self, folder, workload):
        super().__init__()
        self._folder, self._workload = folder, workload
        (run_file,) = (
            each for each in samples("plugins/k8s/README.md") if each.title == "run.toml"
        )
        (folder / "run.toml").write_text(run_file.text.replace("/data/run", "run"))
        (folder / "task.py").write_text(TASK)
        (folder / "train.csv").write_text("id\n1\n2\n")
        (folder / "paid.log").touch()

    def start(self):
        """In the Job's present pod."""
        self.process = subprocess.Popen(
            [Path(sys.executable).with_name("gepa-stoppers"), "run", "run.toml", "--json"],
            cwd=self._folder,
            env=os.environ | self._workload.environment(),
            stdout=subprocess.PIPE,
            text=True,
        )
        self.enter_context(self.process)
        self.callback(self.process.kill)

    def paid(self):
        return (self._folder / "paid.log").read_text().splitlines()

    def spends(self):
        enough = len(self.paid()) + 8
        eventually(lambda: len(self.paid()) >= enough or self.process.poll() is not None)
        assert self.process.poll() is None

    def exits(self, status):
        printed, _ = self.process.communicate(timeout=PATIENCE_SECONDS)
        assert self.process.returncode == status
        self._workload.report_exit(status)
        return json.loads(printed) if printed else None


@pytest.fixture
def container(workload, tmp_path):
    with Container(tmp_path, workload) as container:
        yield container


@pytest.mark.parametrize("sigterm", [False, True], ids=["alone", "with SIGTERM"])
def test_an_evicted_run_exits_75_and_the_next_pod_resumes(workload, cluster, container, sigterm):
    container.start()
    container.spends()
    workload.evict()
    if sigterm:
        container.process.terminate()
    first = container.exits(75)
    assert first["stopped_by"][0]["name"] in ("k8s_pod", "signal")
    assert first["total_iterations"] > 0

    workload.schedule()
    container.start()
    container.spends()
    workload.set_flag()
    second = container.exits(0)
    assert second["iteration_history"][: first["total_iterations"]] == first["iteration_history"]
    assert second["final_score"] > first["final_score"]
    assert second["total_evaluations"] == len(container.paid()) == len(set(container.paid()))
    assert eventually(workload.outcome) == "Complete"
    assert "Resumed the evolution after" in cluster.kubectl("describe", f"job/{workload.job}")


def test_a_run_on_a_cordoned_node_is_replaced_and_not_counted_as_failed(
    workload, cluster, container
):
    workload.cordon()
    container.start()
    container.exits(75)
    workload.schedule()
    assert cluster.kubectl("get", f"job/{workload.job}", "-o=jsonpath={.status.failed}") == ""
    assert container.paid() == []


def test_a_missing_permission_fails_the_job(workload, cluster, container, monkeypatch, capfd):
    cluster.kubectl("create", "serviceaccount", "powerless")
    token = cluster.kubectl("create", "token", "powerless").strip()
    monkeypatch.setenv("KUBECONFIG", cluster.kubeconfig(token))
    container.start()
    container.exits(2)
    complaint = capfd.readouterr().err
    assert re.search("cannot list (configmaps|pods)", complaint)  # Whichever is refused first.
    assert "Traceback" not in complaint
    assert container.paid() == []
    assert eventually(workload.outcome) == "Failed"
