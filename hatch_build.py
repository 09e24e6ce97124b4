"""Lets pip install the root from a checkout, where the other distributions are on no index.

pip ignores `tool.uv.sources`, so a wheel built in a checkout names its siblings by their folders.
The sdist holds no siblings, so a wheel for publishing, which is built from it, keeps the pins.
"""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet


class SiblingsByFolder(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root, project = Path(self.root), self.metadata.core
        folders = {
            tomllib.loads(file.read_text(encoding="utf-8"))["project"]["name"]: file.parent
            for member in self.metadata.config["tool"]["uv"]["workspace"]["members"]
            for file in root.glob(f"{member}/pyproject.toml")
        }
        for requirements in (project.dependencies, *project.optional_dependencies.values()):
            requirements[:] = [_by_folder(Requirement(each), folders) for each in requirements]


def _by_folder(requirement: Requirement, folders: dict[str, Path]) -> str:
    if folder := folders.get(requirement.name):
        requirement.specifier, requirement.url = SpecifierSet(), folder.as_uri()
    return str(requirement)
