import importlib
import pkgutil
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

    assert f"pip install 'gepa-stoppers-bridges[{extra}]'" in message
    assert ("Python 3.12" in message) == ("python_version" in " ".join(extras()[extra]))


def test_each_public_module_has_an_extra_of_its_name():
    modules = {each.name for each in pkgutil.iter_modules(gepa_stoppers_bridges.__path__)}
    public = {name.replace("_", "-") for name in modules if not name.startswith("_")}

    assert public == extras().keys() == FRAMEWORKS.keys()


def extras():
    text = (ROOT / "plugins/bridges/pyproject.toml").read_text(encoding="utf-8")
    return tomllib.loads(text)["project"]["optional-dependencies"]
