import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.packaging.real.environments import run
from tests.samples import ROOT


class Wheels(NamedTuple):
    by_name: dict[str, Path]
    constraints: Path

    def arguments(self, *names):
        """Install these. A sibling that they need is its built wheel, never one from an index."""
        return ["--constraint", self.constraints, *(self.by_name[name] for name in names)]


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository of the work tree as it is now, uncommitted changes included."""
    folder = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Snapshot"]):
        run("git", *identity, *command, cwd=folder)
    return folder


@pytest.fixture
def clone(repository, tmp_path):
    folder = tmp_path / "a clone"  # The space must survive in a file URL.
    run("git", "clone", repository, folder, cwd=tmp_path)
    return folder


@pytest.fixture(scope="session")
def wheels(repository, tmp_path_factory):
    """Every distribution's wheel, built from its sdist as for a release."""
    folder = tmp_path_factory.mktemp("dist")
    run("uv", "build", "--all-packages", "--out-dir", folder, cwd=repository)
    by_name = {file.name.split("-")[0].replace("_", "-"): file for file in folder.glob("*.whl")}
    constraints = folder / "constraints.txt"
    constraints.write_text("".join(f"{name} @ {file.as_uri()}\n" for name, file in by_name.items()))
    return Wheels(by_name, constraints)
