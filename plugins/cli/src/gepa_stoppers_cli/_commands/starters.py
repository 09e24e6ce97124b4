"""The commands that write a project: `demo` and `new-plugin`."""

from __future__ import annotations

import re
import shlex
from importlib.resources import files
from pathlib import Path

import jinja2

from gepa_stoppers import ConfigurationError, list_plugins

from .._exit import Status
from .._terminal import columns, say, show
from .running import run

_TEMPLATES = files("gepa_stoppers_cli") / "_templates"
_DEMO_FILES = ("run.toml", "task.py", "train.csv", "val.csv", "test.csv")
_PLUGIN_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "house.toml": "house.toml",
    "plugin.py": "src/gepa_stoppers_{name}/__init__.py",
    "test_plugin.py": "tests/test_{name}.py",
}
# The groups of a policy, and the project's own distributions, which this one would replace.
_RESERVED = {"any", "all", "bridges", "cli", "core", "k8s", "limits", "llm", "redis"}
_RESERVED |= {"budgets", "calls", "exec", "meter", "scores", "system", "telemetry"}


def demo(folder: Path) -> Status:
    _write(folder, {name: _template("demo", name) for name in _DEMO_FILES})
    say(f"The demo is in {folder}. It learns keywords that route support tickets to a team.\n")
    status = run(folder / "run.toml", [], [], as_json=False)
    run_file, run_dir = (shlex.quote(str(folder / name)) for name in ("run.toml", "run"))
    say("\nNext:", "bold cyan")
    say(f"gepa-stoppers report {run_dir}")
    say(f"gepa-stoppers replay {run_dir} --stop score_threshold=0.75")
    say(f"gepa-stoppers run {run_file} --stop max_evaluations=2000")
    say(f"gepa-stoppers export {run_dir}")
    return status


def new_plugin(given: str) -> Status:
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
