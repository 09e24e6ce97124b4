"""Lists that must grow with the workspace."""

import re

import pytest
from packaging.requirements import Requirement

from tests.packaging.workspace import (
    MEMBERS,
    PLUGINS,
    STANDARD,
    read_pyproject,
    readme_command,
    relative_links,
)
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


def test_the_root_has_an_extra_for_each_data_set_format_that_needs_one():
    for name in read_pyproject(MEMBERS["cli"])["project"]["optional-dependencies"]:
        expected = f"gepa-stoppers-cli[{name}]=={PROJECT['version']}"
        assert PROJECT["optional-dependencies"][name] == [expected]


def test_uv_finds_every_member_in_the_workspace():
    expected = {f"gepa-stoppers-{name}": {"workspace": True} for name in MEMBERS}
    assert PYPROJECT["tool"]["uv"]["sources"] == expected


def test_the_import_contracts_cover_every_plugin():
    expected = ["gepa_stoppers", *(f"gepa_stoppers_{name}" for name in PLUGINS)]
    linter = PYPROJECT["tool"]["importlinter"]
    [no_cycle] = [each for each in linter["contracts"] if each["type"] == "acyclic_siblings"]
    assert linter["root_packages"] == no_cycle["ancestors"] == expected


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


@pytest.mark.parametrize("name", MEMBERS)
def test_a_member_has_its_own_copy_of_the_licence(name):
    """An sdist can't reach outside its folder, and some checkouts turn a symlink into its path."""
    licence = MEMBERS[name] / "LICENSE"
    assert read_pyproject(MEMBERS[name])["project"]["license-files"] == [licence.name]
    assert not licence.is_symlink()
    assert licence.read_bytes() == (ROOT / "LICENSE").read_bytes()


def test_relative_links_are_told_from_others():
    markdown = "[a](a.md) ![b][b] <img src='c.png'> [d](https://d.test) `[e](e)`\n\n[b]: ../b.png"
    assert relative_links(markdown) == ["a.md", "../b.png", "c.png"]


@pytest.mark.parametrize("folder", [ROOT, *MEMBERS.values()], ids=["root", *MEMBERS])
def test_a_description_has_no_link_that_would_break_on_an_index(folder):
    readme = read_pyproject(folder)["project"]["readme"]
    text = readme["text"] if isinstance(readme, dict) else (folder / readme).read_text("utf-8")
    assert relative_links(text) == []


def test_every_real_test_is_run_by_a_session():
    noxfile = (ROOT / "noxfile.py").read_text(encoding="utf-8")
    named = [ROOT / path for path in re.findall(r'"(tests/\w+/real[^"]*)"', noxfile)]
    files = ROOT.glob("tests/*/real/test_*.py")
    assert [file for file in files if not any(map(file.is_relative_to, named))] == []


def test_ci_runs_the_readmes_test_command():
    assert f"\n{readme_command('/nox')} ||" in (ROOT / ".ci/run").read_text(encoding="utf-8")
