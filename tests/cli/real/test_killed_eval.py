"""`eval` of two prompts and two models, as a process that is killed or interrupted."""

import json
import signal
import subprocess
import threading
from collections import Counter

import pytest

from tests.cli.helpers import COMMAND, run_process
from tests.meter.provider import Provider, Reply

RUN_FILE = """
trainset = "train.csv"
testset = "test.csv"
run_dir = "run"

[task]
use = "gepa_stoppers_llm:Agent"
model = "openai:gpt-6.1-terra"
instruction = "Answer."
scorer = "exact"

[stop]
max_cost = 1
signal = { grace = 0 }
"""
EVAL = [
    "eval",
    "run.toml",
    "--text",
    "better.txt",
    "--vs",
    "task.model=openai:gpt-6-luna",
    "--json",
]
EXAMPLES, AT_ONCE = 20, 5


class Models:
    """Answers `limit` calls, and leaves the rest hanging."""

    def __init__(self, limit):
        self.limit, self.answered, self.hung = limit, Counter(), 0
        self.all_hang = threading.Event()

    def __call__(self, request):
        if self.answered.total() >= self.limit:
            self.hung += 1
            if self.hung == AT_ONCE:  # So each earlier reply has been kept.
                self.all_hang.set()
            return Reply(fault="hang")
        text, model = request.raw.decode(), request.body["model"]
        number, is_better = int(text.split("ticket ")[1][:2]), "Think first" in text
        self.answered[model, is_better, number] += 1
        known = 4 if not is_better else 18 if model == "gpt-6.1-terra" else 14
        return Reply("yes" if number < known else "no")


@pytest.mark.parametrize(
    ("number", "limit", "status"), [(signal.SIGKILL, 27, -9), (signal.SIGTERM, 48, 75)]
)
def test_no_pair_that_was_answered_is_paid_for_again(project, monkeypatch, number, limit, status):
    project.write("run.toml", RUN_FILE)
    project.write("better.txt", "Think first, and answer.\n")
    rows = "".join(f"ticket {each:02},yes\n" for each in range(EXAMPLES))
    project.write("test.csv", f"input,expected\n{rows}")
    with Provider() as provider:
        provider.respond = models = Models(limit)
        for name, value in provider.environment().items():
            monkeypatch.setenv(name, value)

        with subprocess.Popen([*COMMAND, *EVAL], cwd=project.folder) as process:
            all_hang = models.all_hang.wait(60)
            process.send_signal(number)
        assert (all_hang, process.returncode) == (True, status)
        models.limit = 1000
        outcome = run_process(*EVAL, cwd=project.folder)

    assert outcome.status == 0, outcome.err
    assert (len(models.answered), models.answered.total()) == (3 * EXAMPLES, 3 * EXAMPLES)
    assert provider.billed_calls == 3 * EXAMPLES + AT_ONCE
    seed, better, cheaper = json.loads(outcome.out)["rows"]
    assert [seed["score"], better["score"], cheaper["score"]] == [0.2, 0.9, 0.7]
    assert 0 < better["low"] < better["gain"] < better["high"]
    assert cheaper["cost"] == pytest.approx(better["cost"] / 10)
