"""Runs that release 0.1.0 left when it was killed. Never regenerate these fixtures."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gepa_stoppers_llm  # noqa: F401  # A tool loop's states are rebuilt only if it is loaded.
from gepa_stoppers import read_run
from tests.meter.provider import KEY, Provider, Reply
from tests.released import programs

FIXTURES = Path(__file__).parent / "fixtures"
KINDS = ["gepa", "adaptive", "batch", "tools", "command"]


@pytest.fixture
def run_dir(kind, tmp_path):
    shutil.copy(FIXTURES / kind / "journal.jsonl", tmp_path)
    return tmp_path


def assert_as_released(run_dir, kind, name):
    then, now = json.loads((FIXTURES / kind / name).read_text()), read_run(run_dir)
    result = now.result.to_dict() if now.best else dataclasses.asdict(now.result)
    assert (now.status, now.kind, len(now.states)) == (then["status"], then["kind"], then["states"])
    assert [(each.name, each.only_with) for each in now.limits] == [
        (each["name"], each["only_with"]) for each in then["limits"]
    ]
    assert {model: list(dataclasses.astuple(use)) for model, use in now.spend_by_model.items()} == {
        model: pytest.approx(use) for model, use in then["spend_by_model"].items()
    }
    result = json.loads(json.dumps(result))
    assert result["cost"] == pytest.approx(then["result"]["cost"])
    for field in then["result"].keys() - {"elapsed_seconds", "format_version", "cost"}:
        if field == "test" and result[field]:  # The interval is worked out afresh from the scores.
            result[field] |= {end: then["result"][field][end] for end in ("low", "high")}
        assert result[field] == then["result"][field], field


def resume(provider, *command):
    environment = {name: os.environ[name] for name in ("PATH", "XDG_STATE_HOME")}
    environment |= {"http_proxy": provider.url}
    environment |= {"OPENAI_BASE_URL": programs.SERVER, "OPENAI_API_KEY": KEY}
    return subprocess.check_output([sys.executable, *command], env=environment, text=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_run_reads_as_it_did(kind, run_dir):
    assert_as_released(run_dir, kind, "as-killed.json")


@pytest.mark.parametrize("kind", ["gepa", "adaptive", "batch"])
def test_a_killed_loop_resumes_as_it_did(kind, run_dir):
    getattr(programs, kind)(run_dir)
    assert_as_released(run_dir, kind, "resumed.json")


@pytest.mark.parametrize("kind", ["tools"])
def test_a_killed_tool_loop_resumes_as_it_did(kind, run_dir):
    with Provider() as provider:
        provider.script(Reply("", [("count", {"number": 4})]), Reply("Five."))
        resume(provider, programs.__file__, kind, run_dir)
    assert provider.billed_calls == 2
    assert_as_released(run_dir, kind, "resumed.json")
    assert read_run(run_dir).states[0].tool_calls[0].name == "count"


@pytest.mark.parametrize("kind", ["command"])
def test_a_killed_command_gets_its_kept_replies(kind, run_dir):
    wrapper = [
        "-m",
        "gepa_stoppers_cli",
        "exec",
        "--stop",
        "max_cost=1",
        "--run-dir",
        run_dir,
        "--",
    ]
    with Provider() as provider:
        provider.script(Reply("New reply."))
        output = resume(provider, *wrapper, sys.executable, programs.__file__, kind, run_dir)
    assert output.startswith((FIXTURES / kind / "output.txt").read_text())
    assert provider.billed_calls == 3
    assert_as_released(run_dir, kind, "resumed.json")
