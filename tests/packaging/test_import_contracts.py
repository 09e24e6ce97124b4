"""Each contract notices the import that it is there to forbid."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.packaging.workspace import MEMBERS
from tests.samples import ROOT

ONLY_PUBLIC = "Distributions use only one another's public modules"


@pytest.mark.parametrize(
    ("module", "line", "contract"),
    [
        ("gepa_stoppers/_errors.py", "import gepa_stoppers_limits", "Core imports no plugin"),
        (
            "gepa_stoppers_limits/__init__.py",
            "from gepa_stoppers._supervisor.run import Run",
            ONLY_PUBLIC,
        ),
        ("gepa_stoppers_exec/_proxy.py", "from gepa_stoppers_meter import _scope", ONLY_PUBLIC),
        (
            "gepa_stoppers/_supervisor/run.py",
            "from .._evolution.task import Task",
            "Core's layers point one way",
        ),
    ],
)
def test_a_forbidden_import_breaks_its_contract(tmp_path, module, line, contract):
    for folder in MEMBERS.values():
        shutil.copytree(folder / "src", tmp_path, dirs_exist_ok=True)
    with (tmp_path / module).open("a", encoding="utf-8") as file:
        file.write(f"{line}\n")
    program = Path(sysconfig.get_path("scripts"), "lint-imports")
    done = subprocess.run(
        [program, "--no-cache", ROOT / "pyproject.toml"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path), "NO_COLOR": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert f"{contract} BROKEN" in done.stdout, done.stdout + done.stderr
