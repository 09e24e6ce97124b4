import os
import signal
import sys
from pathlib import Path

import pytest

from gepa_stoppers_cli import main
from tests.cli.helpers import MARKUP, Outcome, Project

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
def project(tmp_path):
    return Project(tmp_path / "a project")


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


@pytest.fixture
def cli(tmp_path, capfd, monkeypatch):
    """Runs the command in this process, then undoes what it may do to a process of its own."""
    for forcing_colour in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(forcing_colour, raising=False)

    def run(*arguments):
        stdout = os.dup(1)
        handlers = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
        imported = set(sys.modules)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:  # noqa: PT012
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", ["gepa-stoppers", *map(str, arguments)])
            patch.setattr(sys, "path", list(sys.path))
            patch.setattr(sys, "stdout", sys.stdout)
            patch.setattr(sys, "stderr", sys.stderr)
            main()
        os.dup2(stdout, 1)
        os.close(stdout)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for name in set(sys.modules) - imported:
            if Path(getattr(sys.modules[name], "__file__", None) or "").is_relative_to(tmp_path):
                del sys.modules[name]
        return Outcome(ended.value.code, *capfd.readouterr())

    return run
