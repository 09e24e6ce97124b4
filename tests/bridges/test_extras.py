import importlib
import pkgutil
import subprocess
import sys
import tomllib

import pytest

import gepa_stoppers_bridges
from tests.samples import ROOT

FRAMEWORKS = {
    "adk": "google.adk",
    "ai-query": "ai_query",
    "dspy": "dspy",
    "gepa": "gepa",
    "gepa-adk": "gepa_adk",
    "langchain": "langchain",
    "openai-agents": "agents",
    "optuna": "optuna",
    "pydantic-ai": "pydantic_ai",
}


def import_without(framework, extra, monkeypatch):
    for name in list(sys.modules):
        if name.startswith((f"{framework}.", "gepa_stoppers_bridges.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, framework, None)
    with pytest.raises(ModuleNotFoundError) as raised:
        importlib.import_module(f"gepa_stoppers_bridges.{extra.replace('-', '_')}")
    return str(raised.value)


@pytest.mark.parametrize(("extra", "framework"), FRAMEWORKS.items())
def test_a_missing_extra_gives_the_install_command(extra, framework, monkeypatch):
    message = import_without(framework, extra, monkeypatch)

    assert f" 'gepa-stoppers-bridges[{extra}]'" in message
    assert ("Python 3.12" in message) == ("python_version" in " ".join(extras()[extra]))


def test_each_public_module_has_an_extra_of_its_name():
    modules = {each.name for each in pkgutil.iter_modules(gepa_stoppers_bridges.__path__)}
    public = {name.replace("_", "-") for name in modules if not name.startswith("_")}

    assert public == extras().keys() - {"scorers"} == FRAMEWORKS.keys()


def test_the_hints_that_every_run_loads_import_no_framework():
    script = "import sys, gepa_stoppers_bridges._task_hints; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {*FRAMEWORKS.values(), "gepa_stoppers_meter"}.intersection(imported)


def extras():
    text = (ROOT / "plugins/bridges/pyproject.toml").read_text(encoding="utf-8")
    return tomllib.loads(text)["project"]["optional-dependencies"]
