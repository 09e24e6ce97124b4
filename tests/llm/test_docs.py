import os
import re
import tomllib

import pytest

from tests.meter.provider import KEY, Reply, calling
from tests.samples import ROOT, run_samples, samples


@pytest.fixture
def env(server):
    return os.environ | {"OPENAI_BASE_URL": server.base_url, "OPENAI_API_KEY": KEY}


def test_the_models_page_installs_real_extras_from_a_clone():
    [command] = [each.text for each in samples("docs/models.md") if "pip install" in each.text]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]

    assert command.startswith('pip install ".[')
    assert set(re.findall(r"\[(\w+)\]", command)) <= project["optional-dependencies"].keys()


@pytest.mark.parametrize("any_server", ["anthropic"], indirect=True)
def test_the_tool_loop_page(any_server, tmp_path):
    server, env = any_server, os.environ | {"ANTHROPIC_BASE_URL": any_server.url}
    env["ANTHROPIC_API_KEY"] = KEY
    weather = calling("weather", city="Oslo")
    server.script(weather, calling("finish", summary="Sun."), weather, Reply("Once upon a time."))

    printed = run_samples("docs/tool-loop.md", tmp_path, env=env).splitlines()

    assert printed == [
        "has_tool_call: finish was called",
        "found_sun",
        "Once upon a time.",
        "the model gave its answer",
    ]


def test_the_agent_page(server, env, tmp_path):
    def respond(request):
        first, last = (
            request.body["messages"][0]["content"],
            request.body["messages"][-1]["content"],
        )
        if "<new_text>" in last:
            return Reply("One word.")
        return Reply(
            ("positive" if "loved" in last else "negative") * (first == "One word.") or "?"
        )

    server.respond = respond

    printed = run_samples("docs/agent.md", tmp_path, env=env)

    instruction, cost = printed.rsplit(maxsplit=1)
    assert (instruction, float(cost)) == ("One word.", pytest.approx(server.cost))


def test_the_models_page_makes_each_kind_of_model():
    [sample] = [each.text for each in samples("docs/models.md") if each.language == "python"]
    exec(sample, made := {})
    assert len(made["models"]) == 8
