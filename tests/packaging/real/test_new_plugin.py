"""`new-plugin` and its tutorial, in clean environments."""

import json
import os

from gepa_stoppers import read_calls
from tests.packaging.real.environments import Environment, run
from tests.samples import samples


def test_a_new_plugin_installs_passes_its_tests_and_stops_a_run_by_name(wheels, tmp_path):
    environment = Environment(tmp_path)
    environment.install(*wheels.arguments("gepa-stoppers-cli"))

    def command(*arguments):
        return run(environment.bin / "gepa-stoppers", *arguments, cwd=tmp_path)

    command("new-plugin", "on-call")
    environment.install("./gepa-stoppers-on-call[test]")
    assert "6 passed" in run(environment.bin / "pytest", "gepa-stoppers-on-call", cwd=tmp_path)

    [listed] = json.loads(command("list", "on_call", "--json"))
    assert (listed["distribution"], listed["error"]) == ("gepa-stoppers-on-call", None)

    command("demo", "demo")
    (tmp_path / "demo/run/journal.jsonl").unlink()
    result = json.loads(command("run", "demo/run.toml", "--stop", "on_call=1", "--json"))
    assert result["explanation"] == "on_call: 1 of 1 iterations with no new best"


def test_the_tutorial_works_step_by_step(wheels, tmp_path):
    environment = Environment(tmp_path)
    environment.install("pip", *wheels.arguments("gepa-stoppers"))
    path = f"{environment.bin}{os.pathsep}{os.environ['PATH']}"
    for sample in samples("docs/guides/write-a-plugin.md"):
        if sample.title:
            (tmp_path / sample.title).write_text(sample.text, encoding="utf-8")
        else:
            run("sh", "-ec", sample.text, cwd=tmp_path, PATH=path)
    endings = (tmp_path / "demo/endings.log").read_text(encoding="utf-8").splitlines()
    assert [line.partition(":")[0] for line in endings] == ["low_yield", "house_cap"]
    assert (tmp_path / "calls.log").read_text(encoding="utf-8") == "gpt-6-astra refused 0.0\n"
    [call] = read_calls(tmp_path / "asked")
    assert (call.model, call.outcome) == ("gpt-6-astra", "refused")
