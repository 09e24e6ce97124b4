"""Each contract notices the import that it is there to forbid."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from tests.packaging.workspace import MEMBERS
from tests.samples import ROOT

FORBIDDEN = {
    "gepa_stoppers._errors": "gepa_stoppers_limits",
    "gepa_stoppers_limits._cost": "gepa_stoppers._run.handle",
    "gepa_stoppers_exec._proxy": "gepa_stoppers_meter._scope",
    "gepa_stoppers._run.handle": "gepa_stoppers._evolution.task",
    "gepa_stoppers._evolution.engine": "gepa_stoppers._run.state",
}


def test_each_forbidden_import_is_named_and_breaks_a_contract(tmp_path):
    for folder in MEMBERS.values():
        shutil.copytree(folder / "src", tmp_path, dirs_exist_ok=True)
    for module, imported in FORBIDDEN.items():
        with (tmp_path / f"{module.replace('.', '/')}.py").open("a", encoding="utf-8") as file:
            file.write(f"import {imported}\n")
    program = Path(sysconfig.get_path("scripts"), "lint-imports")
    done = subprocess.run(
        [program, "--no-cache", ROOT / "pyproject.toml"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path), "NO_COLOR": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "0 kept" in done.stdout, done.stdout + done.stderr
    said = " ".join(done.stdout.split())
    assert [pair for pair in FORBIDDEN.items() if " -> ".join(pair) not in said] == []
