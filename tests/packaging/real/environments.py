"""Clean virtual environments, filled as a user would fill them."""

import json
import os
import subprocess
import sys

from packaging.utils import canonicalize_name

_LEAKS = ("VIRTUAL_ENV", "PYTHONPATH", "UV_PYTHON", "UV_PROJECT_ENVIRONMENT")


def run(*command, cwd, **variables):
    """The command's output. It must succeed."""
    env = {name: value for name, value in os.environ.items() if name not in _LEAKS}
    done = subprocess.run(
        command, cwd=cwd, env=env | variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A new environment in `folder`, which is also where its programs run."""

    def __init__(self, folder, installer="uv"):
        self.folder = folder
        self.bin = folder / "venv" / "bin"
        python = self.bin / "python"
        if installer == "pip":
            run(sys.executable, "-m", "venv", "venv", cwd=folder)
            self._install = [python, "-m", "pip", "install", "--no-compile"]
        else:
            run("uv", "venv", "--python", sys.executable, "venv", cwd=folder)
            self._install = ["uv", "pip", "install", "--python", python]

    def install(self, *arguments):
        run(*self._install, *arguments, cwd=self.folder)

    def evaluate(self, script):
        """The JSON that the script prints."""
        return json.loads(run(self.bin / "python", "-c", script, cwd=self.folder))

    def distributions(self):
        names = self.evaluate(
            "import importlib.metadata as m, json\n"
            "print(json.dumps([each.name for each in m.distributions()]))"
        )
        return set(map(canonicalize_name, names))

    def members(self):
        """Which of the workspace's members are installed, by their short names."""
        names, prefix = self.distributions(), "gepa-stoppers-"
        return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
