"""The manual's samples, and the meter in a run file."""

import asyncio
import runpy
import subprocess
import sys

import httpx2
import pytest
from starlette.responses import PlainTextResponse

from gepa_stoppers import read_run
from gepa_stoppers_budgets import BudgetStopper
from tests.meter.asking import asking
from tests.samples import run_samples, samples

TASK = """
import httpx2, os
from gepa_stoppers import Task

client = httpx2.Client(headers={"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]})

def evaluate(candidate, example):
    body = {"model": "mine", "messages": [], "max_tokens": 50}
    client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    return len(candidate["text"])

task = Task({"text": "a"}, evaluate, lambda name, candidate, trials: candidate[name] + "a")
"""
RUN_FILE = """
trainset = "data.json"
run_dir = "run"
task.use = "task.py:task"
stop.max_cost = 0.00025
meter.prices = { input = 1, output = 1 }
"""


@pytest.fixture(autouse=True)
def _pointed_at_the_provider(provider, monkeypatch):
    for name, value in provider.environment().items():
        monkeypatch.setenv(name, value)


def test_the_manuals_sample_prints_what_it_says(provider, tmp_path):
    explanation, calls = run_samples("docs/meter.md", tmp_path).splitlines()
    assert "the next call might not fit" in explanation
    assert calls == f"{provider.billed_calls} calls"


def test_the_manuals_service_charges_the_tenant(client, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    [sample] = [each for each in samples("docs/meter.md") if each.title == "app.py"]
    (tmp_path / "app.py").write_text(sample.text)
    app = runpy.run_path(str(tmp_path / "app.py"))["app"]
    app.add_route("/", lambda _: PlainTextResponse(asking().post(client, provider.url).text))

    async def get():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as caller:
            return await caller.get("http://127.0.0.1/", headers={"x-tenant": "acme"})

    assert asyncio.run(get()).status_code == 200
    budget = BudgetStopper("api", per="tenant", labels={"tenant": "acme"})
    assert 0 < budget.spent().cost == pytest.approx(provider.cost)


def test_a_run_file_turns_the_meter_on(provider, tmp_path):
    for name, text in {"task.py": TASK, "run.toml": RUN_FILE, "data.json": "[1, 2]"}.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", "gepa_stoppers_cli", "run", tmp_path / "run.toml"]
    subprocess.run(command, check=True)
    result = read_run(tmp_path / "run").result
    assert result.stopped_by[0].name == "max_cost"
    assert 0 < result.cost == pytest.approx(provider.tokens / 1e6)
