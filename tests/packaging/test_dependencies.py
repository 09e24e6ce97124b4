"""What each distribution imports, beside what it declares."""

import ast
import functools
import re
import sys
from graphlib import TopologicalSorter

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.packaging.workspace import MEMBERS, read_pyproject

PREFIX = "gepa-stoppers-"
LATER_STANDARD_LIBRARY = {"annotationlib"}
DISTRIBUTIONS = {
    "agents": "openai-agents",
    "dotenv": "python-dotenv",
    "gepa_stoppers": "gepa-stoppers-core",
    "google.adk": "google-adk",
    "google.genai": "google-genai",
    "opentelemetry": "opentelemetry-api",
    "pydantic_ai": "pydantic-ai-slim",
    "pydantic_core": "pydantic",  # Which pins it, and documents it as its own.
    "ruamel": "ruamel-yaml",
    "sseclient": "sseclient-py",
}
"""For the packages that are not named after theirs."""
ONLY_IF_PRESENT = {
    "bridges": {"google-genai", "langchain-core"},
    "llm": {"google-genai", "trio"},
    "meter": {"aiohttp", "botocore", "multidict", "urllib3"},
}
"""These are patched or bridged where the program has them, and are never needed."""
NAMES_OF_PLUGINS = re.compile(
    r"\bgepa[-_]stoppers[-_](?!core\b|journal\b)[a-z]"
    r"|\b(meter|metered|exec|proxy|proxied)\b|_PROXY"
)


def modules_imported_by(source):
    """At any depth, and by `import_module` too."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module=module, names=names, level=0):
                yield from (f"{module}.{each.name}" for each in names)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=module)],
            ):
                yield module


def distribution_of(module):
    parts = module.split(".")
    known = DISTRIBUTIONS.get(".".join(parts[:2])) or DISTRIBUTIONS.get(parts[0])
    return known or canonicalize_name(parts[0])


def sources(name):
    return {file: file.read_text("utf-8") for file in (MEMBERS[name] / "src").rglob("*.py")}


@functools.cache
def imported(name):
    standard = sys.stdlib_module_names | LATER_STANDARD_LIBRARY
    modules = {each for source in sources(name).values() for each in modules_imported_by(source)}
    others = (each for each in modules if each.partition(".")[0] not in standard)
    return set(map(distribution_of, others)) - {PREFIX + name}


def declared(name):
    project = read_pyproject(MEMBERS[name])["project"]
    lists = (project["dependencies"], *project.get("optional-dependencies", {}).values())
    return {canonicalize_name(Requirement(each).name) for listed in lists for each in listed}


def test_every_way_to_import_is_seen():
    source = (
        "import a.b\nfrom . import c\ndef f():\n from d import e\n importlib.import_module('g')"
    )
    assert set(modules_imported_by(source)) == {"a.b", "d.e", "g"}


@pytest.mark.parametrize("name", MEMBERS)
def test_a_distribution_declares_what_it_imports(name):
    assert imported(name) - declared(name) - ONLY_IF_PRESENT.get(name, set()) == set()


def test_no_cycle_runs_between_distributions():
    needs = {PREFIX + name: imported(name) | declared(name) for name in MEMBERS}
    order = list(TopologicalSorter(needs).static_order())  # A cycle raises, and is shown.
    assert next(each for each in order if each.startswith(PREFIX)) == "gepa-stoppers-core"


@pytest.mark.parametrize(
    "text",
    ["gepa_stoppers_meter", "gepa-stoppers-llm", "`meter()`", "`exec`", "GEPA_STOPPERS_PROXY"],
)
def test_a_plugins_name_is_noticed(text):
    assert NAMES_OF_PLUGINS.search(text)


def test_core_names_no_plugin():
    lines = ((file, line) for file, text in sources("core").items() for line in text.splitlines())
    assert [f"{file.name}: {line}" for file, line in lines if NAMES_OF_PLUGINS.search(line)] == []
