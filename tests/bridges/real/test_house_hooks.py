"""A house file's observer sees, prices and refuses the model calls of every bridge and task."""

import asyncio

import dspy
import openai
import pytest

from gepa_stoppers import CallRefused, EvolutionConfig, evolve, run_sync
from gepa_stoppers_bridges.dspy import ProgramTask
from tests.bridges.real import dspy_program
from tests.bridges.real import http_hosts as hosts
from tests.bridges.real import optimizer_hosts as fakes
from tests.bridges.real.adk_agent import EXAMPLES, Adk
from tests.bridges.real.agent_hosts import AGENTS, Script
from tests.bridges.real.helpers import HouseRules, names
from tests.bridges.real.http_hosts import HTTP_AGENTS, HTTP_OPTIMIZERS

ENTRY_POINTS = """
[gepa_stoppers.observers]
house_rules = tests.bridges.real.helpers:HouseRules
"""


@pytest.fixture(autouse=True)
def rules(house, monkeypatch, tmp_path):
    (installed := tmp_path / "house_rules-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: house-rules\nVersion: 1")
    (installed / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    house("[observe]\nhouse_rules = true")
    for name in ("requests", "calls", "refused"):
        monkeypatch.setattr(HouseRules, name, [], raising=False)
    return HouseRules


def program_task():
    program = dspy_program.Pipeline()
    program.set_lm(lm := dspy_program.lm())
    return ProgramTask(program, dspy_program.metric, reflection_lm=lm), dspy_program.examples(
        "a", 3
    )


TASKS = {
    "AdapterTask": hosts.adapter_task,
    "AgentTask": hosts.adk_task,
    "ProgramTask": program_task,
}


def run(name, provider, policy):
    if name in HTTP_AGENTS:
        provider.respond = hosts.calling_work
        HTTP_AGENTS[name].run(stop := HTTP_AGENTS[name].bridge(policy))
        return stop.result
    provider.respond = dspy_program.respond if name == "ProgramTask" else hosts.levelling
    if name in HTTP_OPTIMIZERS:
        return HTTP_OPTIMIZERS[name](policy)[0].result
    return run_sync(evolve(*TASKS[name](), config=EvolutionConfig(stop_callbacks=policy)))


@pytest.mark.parametrize("name", [*HTTP_AGENTS, *HTTP_OPTIMIZERS, *TASKS])
def test_each_call_is_shown_before_and_after_at_the_houses_price(name, provider, rules):
    result = run(name, provider, {"max_evaluations": 7})

    answered = [call for call in rules.calls if call.outcome == "answered"]
    assert len(rules.requests) == len(rules.calls)
    assert len(answered) == provider.billed_calls > 0
    assert sum(call.tokens for call in answered) == result.total_tokens == provider.tokens
    assert result.cost == pytest.approx(provider.tokens / 1000)


@pytest.mark.parametrize("name", HTTP_AGENTS)
def test_a_refusal_reaches_an_agent_as_a_403(name, provider, rules):
    rules.refused.append(1)

    with pytest.raises(Exception, match="not approved") as raised:
        run(name, provider, {"max_evaluations": 7})

    assert "403" in str(raised.value)
    assert [(call.outcome, call.status) for call in rules.calls] == [("refused", 403)]
    assert provider.requests == []


def test_a_block_goes_on_after_a_refusal(provider, rules):
    rules.refused.append(1)

    with AGENTS["langchain"].bridge({"max_cost": 5}) as stop:
        agent = hosts.langchain_agent(stop)
        with pytest.raises(openai.PermissionDeniedError):
            agent.invoke({"messages": "Go."})
        agent.invoke({"messages": "Go."})

    assert [call.outcome for call in rules.calls] == ["refused", "answered"]
    assert stop.result.stop_reason == "completed"


@pytest.mark.parametrize("name", [*HTTP_OPTIMIZERS, *TASKS])
def test_a_refusal_does_not_end_an_optimization(name, provider, rules):
    rules.refused.append(5)

    result = run(name, provider, {"max_evaluations": 12})

    assert [call.status for call in rules.calls].count(403) == 1
    assert [call.status for call in rules.calls].count(200) == provider.billed_calls > 5
    assert names(result) == ["max_evaluations"]


@pytest.mark.parametrize("name", AGENTS)
def test_a_model_in_this_process_is_shown_priced_and_refused(name, rules):
    rules.refused.append(3)
    script = Script()

    with pytest.raises(CallRefused, match="not approved"):
        AGENTS[name].run(AGENTS[name].bridge(None), script)

    assert [(call.outcome, call.cost) for call in rules.calls] == [
        *[("answered", pytest.approx(0.015))] * script.calls,
        ("refused", 0),
    ]
    first, _ = rules.requests[-1].steps
    assert [(call.name, call.arguments) for call in first.tool_calls] == [("work", {"step": 1})] * 2
    assert [each.result for each in first.tool_results] == ["worked"] * 2
    assert {"role": "user", "content": "Go."} in rules.requests[0].body["messages"]


def test_an_adk_model_in_this_process_shows_its_steps(rules):
    run_sync(evolve(Adk().task, EXAMPLES[:1], config=EvolutionConfig(max_iterations=0)))

    [step] = rules.requests[-1].steps
    [call], [result] = step.tool_calls, step.tool_results
    assert (call.name, call.arguments) == ("look_up", {"word": "level"})
    assert result.result == "{'found': 'level'}"


def test_dspys_async_calls_are_shown_and_priced(rules):
    class AsyncEngine:
        async def complete(self, request):
            return engine.complete(request)

    def metric(gold, pred):
        return bool(asyncio.run(lm.acall("level=9")))

    engine = fakes.Engine()
    lm = dspy.BaseLM("fake", engine=engine, async_engine=AsyncEngine(), cache=False)
    program, _, examples = fakes.dspy_parts(fakes.Problem())
    with dspy.context(lm=lm):
        task = ProgramTask(program, metric, reflection_lm=lm)
        result = run_sync(evolve(task, examples[:1], config=EvolutionConfig(max_iterations=0)))

    assert rules.requests[-1].body["messages"] == [{"role": "user", "content": "level=9"}]
    assert result.cost == pytest.approx(2 * 0.015)
