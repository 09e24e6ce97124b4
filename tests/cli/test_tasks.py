"""`[task] use`"""

import pytest

FACTORY = """
from __future__ import annotations
import pickle
from dataclasses import dataclass
from sibling import SCORE

@dataclass
class Made:
    seed_file: str
    repeats: int = 1

    def __post_init__(self):
        self.components = {"text": open(self.seed_file).read() * self.repeats}
        pickle.dumps(self)

    def evaluate(self, candidate, example):
        from late_sibling import BONUS
        return SCORE + BONUS

    def propose(self, component, candidate, trials):
        return candidate[component]
"""


@pytest.mark.parametrize(
    ("file", "use"),
    [("mine/job.py", "mine/job.py:Made"), ("job.py", "job:Made"), ("json.py", "json.py:Made")],
)
def test_a_factory_gets_its_arguments_its_siblings_and_the_run_files_folder(
    cli, project, file, use
):
    folder = project.write(file, FACTORY).parent
    (folder / "sibling.py").write_text("SCORE = 0.25")
    (folder / "late_sibling.py").write_text("BONUS = 0.5")
    project.write("seed.txt", "ab")
    project.replace("run.toml", '"task.py:task"', f'"{use}"\nseed_file = "seed.txt"\nrepeats = 2')
    result = cli("run", project.file, "--json").json
    assert (result["evolved_components"], result["final_score"]) == ({"text": "abab"}, 0.75)


def test_the_llm_plugins_agent_is_a_factory(cli, project):
    agent = '"gepa_stoppers_llm:Agent"\nmodel = "test"\ninstruction = "Route it."'
    project.replace("run.toml", '"task.py:task"', agent)
    result = cli("run", project.file, "--json", "--stop", "max_evaluations=4").json
    assert result["evolved_components"] == {"instruction": "Route it."}
    assert result["total_tokens"] > 0


@pytest.mark.parametrize(
    ("use", "code", "message"),
    [
        ('"task.py"', "", 'should be "FILE.py:NAME" or "MODULE:NAME"'),
        ('"tsak.py:task"', "", "there is no file"),
        ('"no.such:task"', "", "no such module"),
        ('"task.py:tasks"', "", "Did you mean 'task'?"),
        ('"task.py:task"\nsize = 1', "", "task is not a factory, so it cannot take size"),
        ('"task.py:make"', "def make(size): ...", "missing a required argument: 'size'"),
        ('"task.py:make"\nsise = 1', "def make(size): ...", "Did you mean 'size'?"),
        ('"task.py:make"\nrun_dir = 1', "def make(): ...", "run_dir belongs at the top"),
        ('"task.py:make"', "def make(): ...", "task.py:make: the factory returned None"),
        ('"task.py:make"', "def make(): Path('gone').read_text()", "task.py, line 18)"),
        ('"task:task"', "import not_installed", "No module named 'not_installed'"),
        ('"task.py:task"', "def broken(:", "SyntaxError"),
        ('"task.py:task"', "raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_task_that_cannot_load_is_bad_input(cli, project, use, code, message):
    project.append("task.py", code)
    project.replace("run.toml", '"task.py:task"', use)
    outcome = cli("run", project.file)
    assert (outcome.status, project.run_dir.exists()) == (2, False)
    assert message in outcome.err
