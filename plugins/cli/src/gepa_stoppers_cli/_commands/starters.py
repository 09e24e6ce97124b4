"""The commands that write a project: `demo` and `new-plugin`."""

from __future__ import annotations

import re
import shlex
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import jinja2

from gepa_stoppers import ConfigurationError, entry_points, list_plugins

from .._exit import Status
from .._terminal import columns, note, say, show
from .run import run_evolution

_TEMPLATES = files("gepa_stoppers_cli") / "_templates"
_DEMO_FILES = (
    "run.toml",
    "task.py",
    "train.csv",
    "val.csv",
    "test.csv",
    "exec/agent.py",
    "exec/stand_in.py",
)
_EMPTY_DOTENV = "# exec reads the nearest .env. This one keeps it from finding yours.\n"
_STOPPED_BY_A_LIMIT = 124
_PLUGIN_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "house.toml": "house.toml",
    "plugin.py": "src/gepa_stoppers_{name}/__init__.py",
    "test_plugin.py": "tests/test_{name}.py",
}
# The groups of a policy, and our own distributions, which a plugin of that name would replace.
_RESERVED = {"any", "all", "bridges", "cli", "core", "k8s", "limits", "llm", "redis"}
_RESERVED |= {"budgets", "calls", "exec", "meter", "scores", "system", "telemetry"}


def run_demo(folder: Path) -> Status:
    texts = {name: _template("demo", name) for name in _DEMO_FILES}
    _write(folder, {**texts, "exec/.env": _EMPTY_DOTENV})
    say(f"The demo is in {folder}. It needs no key, and spends no real money.")

    say("\n1. Limit a program", "bold cyan")
    exec_worked = _demo_exec(folder / "exec")

    say("\n2. Evolve a text", "bold cyan")
    say("run.toml learns keywords that route support tickets to a team.\n")
    status = run_evolution(folder / "run.toml", [], [], as_json=False)
    run_file, run_dir = (shlex.quote(str(folder / name)) for name in ("run.toml", "run"))
    say("\nNext:", "bold cyan")
    say(f"gepa-stoppers report {run_dir}")
    say(f"gepa-stoppers replay {run_dir} --stop score_threshold=0.75")
    say(f"gepa-stoppers run {run_file} --stop max_evaluations=2000")
    say(f"gepa-stoppers export {run_dir}")
    return status if exec_worked else Status.FAILED


def _demo_exec(folder: Path) -> bool:
    """Stop a program at its budget, and resume it. False if that went wrong."""
    if "exec" not in entry_points("commands"):
        say("Skipped, since the exec command is not installed. It is in gepa-stoppers-exec.")
        return True
    if (folder / "run").exists():
        say(f"This part has run before. To see it again, delete {folder / 'run'}.")
        return True
    say(f"In {folder}, agent.py makes five calls to a stand-in provider.")
    say("Its budget does not cover them all.")
    if not _exec_agent(folder, max_cost="0.05", expected=_STOPPED_BY_A_LIMIT):
        return False
    say("\nWith a higher limit it starts again, and the replies that were paid for come back free.")
    return _exec_agent(folder, max_cost="0.10", expected=0)


def _exec_agent(folder: Path, max_cost: str, expected: int) -> bool:
    """As a process of its own, since the exec plugin depends on this one."""
    options = ["exec", "--stop", f"max_cost={max_cost}", "--prices", "5,20", "--run-dir", "run"]
    say(f"\n$ python stand_in.py gepa-stoppers {shlex.join(options)} -- python agent.py", "bold")
    python = sys.executable  # Neither name need be on the PATH.
    command = [python, "stand_in.py", python, "-m", "gepa_stoppers_cli", *options]
    status = subprocess.call([*command, "--", python, "agent.py"], cwd=folder)
    if status != expected:
        note(f"Error: that should have exited with status {expected}, and not {status}.", "red")
    return status == expected


def write_plugin(given: str) -> Status:
    name = given.lower().replace("-", "_").removeprefix("gepa_stoppers_")
    if len(name) > 40 or not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise ConfigurationError(
            f"{given!r} cannot name a plugin. Use up to 40 letters, digits and _, as in low_yield."
        )
    if name in _RESERVED | {plugin.name for plugin in list_plugins()}:
        raise ConfigurationError(f"the name {name!r} is taken. Choose another.")
    folder = Path(f"gepa-stoppers-{name.replace('_', '-')}")
    names = {"name": name, "distribution": folder.name, "title": name.title().replace("_", "")}
    jinja = jinja2.Environment(keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    contents = {
        path.format(name=name): jinja.from_string(_template("plugin", f"{source}.j2")).render(names)
        for source, path in _PLUGIN_FILES.items()
    }
    _write(folder, {**contents, f"src/gepa_stoppers_{name}/py.typed": ""})
    say(f"Wrote {folder}.")
    say(f"It has the stopper {name}, the observer {name}_log and the call rule {name}_calls.\n")
    steps = [
        ("Install", f'pip install -e "./{folder}[test]"'),
        ("Test", f"pytest {folder}"),
        ("See it", f"gepa-stoppers list {name}"),
    ]
    show(columns(steps))
    return Status.FINISHED


def _template(project: str, name: str) -> str:
    return (_TEMPLATES / project / name).read_text(encoding="utf-8")


def _write(folder: Path, texts: dict[str, str]) -> None:
    """Write all of the files, unless that would change one that is there."""
    contents = {folder / name: text.encode() for name, text in texts.items()}
    try:
        for path, content in contents.items():
            if path.exists() and path.read_bytes() != content:
                raise ConfigurationError(f"{path} would be overwritten, so nothing was written")
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise ConfigurationError(f"cannot write {error.filename}: {error.strerror}") from None
