"""Lists that must grow with the workspace."""

import re

import pytest
from packaging.requirements import Requirement

from tests.packaging.workspace import MEMBERS, PLUGINS, STANDARD, read_pyproject, readme_command
from tests.samples import ROOT

PYPROJECT = read_pyproject(ROOT)
PROJECT = PYPROJECT["project"]


def test_the_root_has_an_extra_for_each_plugin_that_it_does_not_install():
    for name in MEMBERS:
        listed = PROJECT["dependencies"]
        if name not in STANDARD:
            listed = PROJECT["optional-dependencies"][name]
        assert f"gepa-stoppers-{name}=={PROJECT['version']}" in listed


def test_the_root_has_an_extra_for_each_model_provider():
    providers = read_pyproject(MEMBERS["llm"])["project"]["optional-dependencies"]
    for name in providers:
        expected = f"gepa-stoppers-llm[{name}]=={PROJECT['version']}"
        assert PROJECT["optional-dependencies"][name] == [expected]


def test_uv_finds_every_member_in_the_workspace():
    expected = {f"gepa-stoppers-{name}": {"workspace": True} for name in MEMBERS}
    assert PYPROJECT["tool"]["uv"]["sources"] == expected


def test_the_import_contracts_cover_every_plugin():
    expected = ["gepa_stoppers", *(f"gepa_stoppers_{name}" for name in PLUGINS)]
    assert PYPROJECT["tool"]["importlinter"]["root_packages"] == expected


@pytest.mark.parametrize("name", MEMBERS)
def test_a_member_is_released_with_the_root_and_bounds_what_it_needs(name):
    project = read_pyproject(MEMBERS[name])["project"]
    assert project["name"] == f"gepa-stoppers-{name}"
    for key in ("version", "license", "requires-python"):
        assert project[key] == PROJECT[key]
    for requirement in map(Requirement, project["dependencies"]):
        if requirement.name.startswith("gepa-stoppers"):
            assert requirement.specifier == f"=={PROJECT['version']}"
        else:
            assert ">=" in str(requirement.specifier), requirement


def test_every_real_test_is_run_by_a_session():
    noxfile = (ROOT / "noxfile.py").read_text(encoding="utf-8")
    named = [ROOT / path for path in re.findall(r'"(tests/\w+/real[^"]*)"', noxfile)]
    files = ROOT.glob("tests/*/real/test_*.py")
    assert [file for file in files if not any(map(file.is_relative_to, named))] == []


def test_ci_runs_the_readmes_test_command():
    assert f"\n{readme_command('/nox')} ||" in (ROOT / ".ci/run").read_text(encoding="utf-8")
