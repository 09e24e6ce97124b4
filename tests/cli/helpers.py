"""A small project for the command to run."""

import json
import subprocess
import sys
import time
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "gepa_stoppers_cli"]

# Each proposal adds a letter and scores higher, so an iteration takes four evaluations.
TASK = """
import time
from pathlib import Path
from gepa_stoppers import Evaluation, Task

def evaluate(candidate, example):
    with open("calls", "a") as calls:
        calls.write(".")
    while len(candidate["text"]) > 2 and Path("hold").exists():
        Path("holding").touch()
        time.sleep(0.01)
    return Evaluation(len(candidate["text"]) / 100, tokens=10, cost=0.01)

def propose(component, candidate, trials):
    return candidate[component] + "a"

task = Task({"text": "a"}, evaluate, propose)
"""

RUN_FILE = """
trainset = "train.csv"
run_dir = "run"

[task]
use = "task.py:task"

[evolution]
max_iterations = 5
"""

# Text that rich or a terminal would interpret, and how the command should show it.
MARKUP = "[red]x[/] [/nope] :smile: \x1b]0;title\x07 \x1b[2J \x9b \r \u202e \ud800 é"
AS_SHOWN = r"[red]x[/] [/nope] :smile: \x1b]0;title\x07 \x1b[2J \x9b \r \u202e \ud800 é"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "run.toml"
        self.run_dir = folder / "run"
        self.journal = self.run_dir / "journal.jsonl"
        self.write("task.py", TASK)
        self.write("train.csv", "input,expected\na,w\nb,x\nc,y\nd,z\n")
        self.write("run.toml", RUN_FILE)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def append(self, name, text):
        self.write(name, f"{(self.folder / name).read_text(encoding='utf-8')}{text}\n")

    def replace(self, name, old, new):
        text = (self.folder / name).read_text(encoding="utf-8")
        assert old in text
        self.write(name, text.replace(old, new))

    @property
    def calls(self):
        """How often the task's `evaluate` was really called."""
        calls = self.folder / "calls"
        return calls.stat().st_size if calls.exists() else 0


def run_process(*arguments, **options):
    done = subprocess.run(
        [*COMMAND, *arguments], capture_output=True, text=True, timeout=100, check=False, **options
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.01)
