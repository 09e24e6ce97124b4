"""One file stops all eight frameworks, twice over."""

from pathlib import Path

import pytest

from gepa_stoppers import StopReason, load_policy
from tests.bridges.real.agent_hosts import AGENTS, Script
from tests.bridges.real.helpers import Watcher, names
from tests.bridges.real.optimizer_hosts import OPTIMIZERS, Problem

POLICY = load_policy(Path(__file__).with_name("policy.toml"))


# With three rows, a baseline is 3 evaluations, and an iteration 9 in gepa and 3 in gepa-adk.
@pytest.mark.parametrize(
    ("name", "iterations"), [("gepa", 1), ("dspy", 1), ("gepa-adk", 3), ("optuna", 12)]
)
def test_an_optimizer_stops_and_gives_its_best(name, iterations):
    host, watcher = OPTIMIZERS[name], Watcher()
    stop = host.bridge(POLICY, observers=watcher)

    for _ in range(2):
        problem = Problem()
        assert host.run(stop, problem) == iterations + 1
        assert problem.evaluations == stop.result.total_evaluations == 12
        assert list(map(str, stop.stopped_by)) == ["max_evaluations: 12 of 12 evaluations used"]
        assert stop.result.stop_reason == StopReason.STOPPER_TRIGGERED
        assert stop.result.final_score == pytest.approx((iterations + 1) / 10)

    assert [each.iteration_number for each in watcher.records] == [*range(1, iterations + 1)] * 2
    assert len(watcher.runs) == len(watcher.results) == 2


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_stops_with_every_tool_call_answered(name):
    host, watcher = AGENTS[name], Watcher()
    stop = host.bridge(POLICY, observers=watcher)

    for _ in range(2):
        script = Script()
        conversation = host.run(stop, script)
        assert script.calls == stop.result.total_evaluations == 12
        assert len(conversation.called) == 24
        assert conversation.answers == dict.fromkeys(conversation.called, "worked")
        assert names(stop) == ["max_evaluations"]
        assert stop.result.stop_reason == StopReason.STOPPER_TRIGGERED
        assert stop.result.total_tokens == 12 * 15

    assert [each.iteration_number for each in watcher.records] == [*range(1, 13)] * 2
    assert len(watcher.runs) == len(watcher.results) == 2
