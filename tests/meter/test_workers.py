"""Calls that an evolution's executor makes in another process."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import httpx2
import pytest

from gepa_stoppers import CallRefused, EvolutionConfig, Task, evolve, read_run, run_sync
from gepa_stoppers_meter import meter
from tests.meter.asking import asking


class OnlyOpenAI:
    def __call__(self, state):
        return False

    def before_call(self, request):
        if request.provider != "openai":
            raise CallRefused("not approved")


def evaluate(candidate, url):
    with meter(), httpx2.Client() as client:
        return sum(asking(each).post(client, url).is_success for each in ("chat", "messages"))


def test_they_meet_the_houses_rules_and_are_counted(provider, tmp_path, monkeypatch):
    (installed := tmp_path / "acme-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: acme\nVersion: 1\n")
    entry = f"[gepa_stoppers.stoppers]\nonly_openai = {__name__}:OnlyOpenAI\n"
    (installed / "entry_points.txt").write_text(entry)
    monkeypatch.syspath_prepend(tmp_path)
    (house := tmp_path / "house.toml").write_text("[stop]\nonly_openai = true\n")
    monkeypatch.setenv("GEPA_STOPPERS_HOUSE", str(house))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        config = EvolutionConfig(executor=pool, max_iterations=0, run_dir=tmp_path / "run")
        result = run_sync(evolve(Task({"a": ""}, evaluate, max), [provider.url], config=config))
    assert [call.outcome for call in read_run(tmp_path / "run").calls] == ["answered", "refused"]
    assert (result.total_evaluations, result.cost) == (1, pytest.approx(provider.cost))
