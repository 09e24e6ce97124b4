"""A third party's distribution, built and installed beside core and a broken neighbour."""

import pytest

from tests.packaging.real.environments import Environment, run

PYPROJECT = """
[project]
name = "acme-{name}"
version = "1.0"
dependencies = ["gepa-stoppers-core"]

[project.entry-points."gepa_stoppers.stoppers"]
{name} = "acme_{name}:stopper"

[project.entry-points."gepa_stoppers.observers"]
{name}_log = "acme_{name}:Observer"

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""

WORKING = """
EVENTS = []

def stopper(n: int):
    return lambda state: state.iteration >= n

class Observer:
    def on_run_start(self):
        EVENTS.append("start")

    def on_iteration(self, record):
        EVENTS.append(record.iteration_number)

    def on_run_end(self, result):
        EVENTS.append(result.stop_reason)
"""

PRELUDE = """
import json, sys
from gepa_stoppers import *

def evolve_with(**settings):
    task = Task({"text": "a"}, lambda c, row: len(c["text"]), lambda name, c, trials: c[name] + "a")
    return run_sync(evolve(task, range(4), config=EvolutionConfig(**settings)))

def imported():
    return sorted(name for name in sys.modules if name.startswith("acme_"))

def show(*values):
    print(json.dumps(values))
"""


@pytest.fixture(scope="module")
def evaluate(wheels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("acme")
    for name, source in {"rounds": WORKING, "broken": "import a_missing_dependency"}.items():
        (package := folder / name / f"acme_{name}").mkdir(parents=True)
        (package / "__init__.py").write_text(source)
        (folder / name / "pyproject.toml").write_text(PYPROJECT.format(name=name))
        run("uv", "build", "--wheel", "--out-dir", "dist", name, cwd=folder)
    environment = Environment(folder)
    environment.install(*wheels.arguments(), *folder.glob("dist/*.whl"))
    assert environment.members() == {"core"}
    return lambda script: environment.evaluate(PRELUDE + script)


def test_its_stopper_is_found_by_name(evaluate):
    script = """
result = evolve_with(stop_callbacks={"rounds": 3})
show(result.total_iterations, [cause.name for cause in result.stopped_by])
"""
    assert evaluate(script) == [3, ["rounds"]]


def test_its_observer_is_called(evaluate):
    script = """
evolve_with(max_iterations=2, observers="rounds_log")
show(*sys.modules["acme_rounds"].EVENTS)
"""
    assert evaluate(script) == ["start", 1, 2, "max_iterations"]


def test_it_is_not_imported_until_it_is_named(evaluate):
    script = """
listed = [plugin.name for plugin in list_plugins()]
evolve_with(max_iterations=1)
before = imported()
build_policy({"rounds": 1})
show(listed, before, imported())
"""
    listed, before, after = evaluate(script)
    assert listed == ["broken", "rounds", "broken_log", "rounds_log"]
    assert (before, after) == ([], ["acme_rounds"])


def test_the_broken_neighbour_hurts_only_the_run_that_names_it(evaluate):
    script = """
try:
    evolve_with(stop_callbacks="broken")
except ConfigurationError as error:
    show(str(error), evolve_with(stop_callbacks={"rounds": 2}).total_iterations)
"""
    message, iterations = evaluate(script)
    assert "acme-broken" in message
    assert "a_missing_dependency" in message
    assert iterations == 2
