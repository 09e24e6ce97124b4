"""The wheels are fit to publish, and each brings all that it needs."""

import tarfile
import zipfile
from email import message_from_bytes

import pytest

from tests.packaging.real.environments import Environment
from tests.packaging.workspace import MEMBERS, PLUGINS, read_pyproject, relative_links
from tests.samples import ROOT

LOAD_EVERYTHING = """
import importlib, json
from importlib.metadata import distribution

package = importlib.import_module("gepa_stoppers_{name}")
for name in getattr(package, "__all__", ()):
    getattr(package, name)
points = distribution("gepa-stoppers-{name}").entry_points
print(json.dumps([each.name for each in points if "gepa_stoppers" in each.group and each.load()]))
"""

EVOLVE_UNDER_A_BUDGET = """
import json
from gepa_stoppers import EvolutionConfig, Task, evolve, run_sync

task = Task({"text": "a"}, lambda c, example: len(c["text"]), lambda name, c, trials: c[name] + "a")
config = EvolutionConfig(stop_callbacks={"max_evaluations": 25})
print(json.dumps(run_sync(evolve(task, range(4), config=config)).to_dict()))
"""


def test_the_root_wheel_has_no_code_and_names_no_folder(wheels):
    with zipfile.ZipFile(wheels.by_name["gepa-stoppers"]) as wheel:
        assert all(".dist-info/" in name for name in wheel.namelist())
        [path] = [name for name in wheel.namelist() if name.endswith("/METADATA")]
        requirements = message_from_bytes(wheel.read(path)).get_all("Requires-Dist")
    assert set(read_pyproject(ROOT)["project"]["dependencies"]) <= set(requirements)
    assert not [each for each in requirements if "@" in each]


@pytest.mark.parametrize("name", MEMBERS)
def test_a_wheel_holds_its_whole_package_and_is_typed(wheels, repository, name):
    source = repository / MEMBERS[name].relative_to(ROOT) / "src"
    expected = {file.relative_to(source).as_posix() for file in source.rglob("*") if file.is_file()}
    with zipfile.ZipFile(wheels.by_name[f"gepa-stoppers-{name}"]) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == expected
    assert any(name.endswith("/py.typed") for name in packed)


@pytest.mark.parametrize("name", ["gepa-stoppers", *(f"gepa-stoppers-{each}" for each in MEMBERS)])
def test_a_wheel_and_its_sdist_carry_the_licence_and_a_description_for_an_index(wheels, name):
    file, licence = wheels.by_name[name], (ROOT / "LICENSE").read_bytes()
    release = file.name.removesuffix("-py3-none-any.whl")
    with tarfile.open(file.with_name(f"{release}.tar.gz")) as sdist:
        assert sdist.extractfile(f"{release}/LICENSE").read() == licence
    with zipfile.ZipFile(file) as wheel:
        assert wheel.read(f"{release}.dist-info/licenses/LICENSE") == licence
        description = message_from_bytes(wheel.read(f"{release}.dist-info/METADATA")).get_payload()
    assert description.startswith(f"# {name}\n")
    assert relative_links(description) == []


@pytest.mark.parametrize("name", PLUGINS)
def test_a_plugin_loads_with_only_what_it_declares(wheels, tmp_path, name):
    environment = Environment(tmp_path)
    groups = read_pyproject(MEMBERS[name])["project"].get("entry-points", {})
    hosts = ["gepa-stoppers-cli"] if "gepa_stoppers.commands" in groups else []
    environment.install(*wheels.arguments(f"gepa-stoppers-{name}", *hosts))
    declared = [each for points in groups.values() for each in points]
    assert sorted(environment.evaluate(LOAD_EVERYTHING.format(name=name))) == sorted(declared)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_core_and_one_plugin_evolve_alone(wheels, tmp_path, installer):
    environment = Environment(tmp_path, installer)
    environment.install(*wheels.arguments("gepa-stoppers-core", "gepa-stoppers-limits"))
    assert environment.members() == {"core", "limits"}
    result = environment.evaluate(EVOLVE_UNDER_A_BUDGET)
    assert result["total_evaluations"] == 24  # One more would not score another candidate.
    assert [cause["name"] for cause in result["stopped_by"]] == ["max_evaluations"]
    assert result["improvement"] > 0
