"""Agent frameworks, against a provider that keeps its own bill."""

import asyncio

import pytest
from openai import DefaultAsyncHttpxClient

from gepa_stoppers import ConfigurationError, StopReason, Supervisor
from gepa_stoppers_meter import meter
from tests.bridges.real import http_hosts as hosts
from tests.bridges.real.agent_hosts import AGENTS, Script
from tests.bridges.real.helpers import assert_billed, names, share_used
from tests.bridges.real.http_hosts import ASYNC_HTTP_AGENTS, HTTP_AGENTS
from tests.meter.provider import Reply

PRICES = {"input": 1000, "output": 1000}


@pytest.fixture(params=HTTP_AGENTS)
def host(request, provider):
    provider.respond = hosts.calling_work
    return HTTP_AGENTS[request.param]


@pytest.mark.parametrize(
    ("policy", "stream"), [({"max_tokens": 4000}, False), ({"max_cost": 0.0006}, True)], ids=str
)
def test_a_limit_holds_and_the_conversation_is_kept(host, provider, policy, stream):
    answers = host.run(stop := host.bridge(policy), stream=stream)

    assert 0.2 < share_used(policy, provider) <= 1
    assert_billed(stop.result, provider)
    assert (stop.result.stop_reason, names(stop)) == (StopReason.STOPPER_TRIGGERED, [*policy])
    assert answers == ["worked"] * provider.billed_calls


def test_a_meter_around_the_bridge_counts_nothing_twice(host, provider):
    with meter() as metered:
        host.run(stop := host.bridge({"max_cost": 1, "step_count_is": 3}))

    assert metered.spend[hosts.MODEL].evaluations == provider.billed_calls == 3
    assert_billed(stop.result, provider)


def test_a_budget_too_small_for_one_call_pays_for_nothing(host, provider):
    answers = host.run(stop := host.bridge({"max_tokens": 5}))

    assert (answers, provider.requests, names(stop)) == ([], [], ["max_tokens"])


@pytest.mark.parametrize("stream", [False, True])
def test_the_last_step_that_is_admitted_makes_its_calls(host, provider, stream):
    stop = host.bridge({"max_evaluations": 2})
    answers = host.run(stop, action=hosts.ask, stream=stream)

    assert (answers, provider.billed_calls) == (["Hello there."] * 2, 4)
    assert_billed(stop.result, provider)


def test_a_refusal_inside_a_tool_keeps_the_earlier_steps(host, provider):
    questions = iter(["Go.", "Go. " * 9000])

    stop = host.bridge({"max_tokens": 5000})
    answers = host.run(stop, action=lambda: hosts.ask(next(questions)))

    assert (answers[0], provider.billed_calls, names(stop)) == ("Hello there.", 3, ["max_tokens"])
    assert_billed(stop.result, provider)


@pytest.mark.parametrize("stream", [False, True])
def test_a_hung_call_is_abandoned(host, provider, tmp_path, stream):
    def respond(request):
        if len(provider.requests) == 1:
            return hosts.calling_work(request)
        (tmp_path / "stop").touch()
        return Reply(fault="hang")

    provider.respond = respond
    stop = host.bridge({"file": {"path": tmp_path / "stop", "grace": 0.2}})
    answers = host.run(stop, stream=stream)

    assert (answers, names(stop)) == (["worked"], ["file"])


@pytest.mark.parametrize("given_to", ["bridge", "meter"])
def test_given_prices_apply(host, provider, given_to):
    with meter(prices=PRICES if given_to == "meter" else {"input": 0, "output": 0}):
        stop = host.bridge({"max_cost": 3}, prices=PRICES if given_to == "bridge" else None)
        host.run(stop, model="home-made")

    assert 0 < stop.result.cost == pytest.approx(provider.tokens / 1000)
    assert provider.tokens <= 3000


def test_an_unpriced_model_is_refused_before_any_call(host, provider):
    with pytest.raises(ConfigurationError, match="no known price"):
        host.run(host.bridge({"max_cost": 1}), model="home-made")

    assert provider.requests == []


@pytest.mark.parametrize("name", AGENTS)
def test_a_model_in_this_process_is_counted_beside_those_on_http(name, provider):
    host, script = AGENTS[name], Script(on_work=lambda step: hosts.ask("Go. " * 50))

    host.run(stop := host.bridge({"step_count_is": 2}, prices=PRICES), script)

    assert provider.billed_calls == 4
    assert stop.result.total_tokens == provider.tokens + 2 * 15
    assert stop.result.cost == pytest.approx(provider.cost + 2 * 15 / 1000)


@pytest.mark.anyio
@pytest.mark.parametrize("name", ASYNC_HTTP_AGENTS)
async def test_twenty_agents_at_once_hold_one_limit(name, provider):
    host, policy = ASYNC_HTTP_AGENTS[name], {"max_cost": 0.001}
    provider.respond = hosts.calling_work

    async with Supervisor(policy) as run:
        stop = host.bridge(None)
        await asyncio.gather(*(host.drive(stop) for _ in range(20)), return_exceptions=True)

    assert 0.5 < share_used(policy, provider) <= 1
    assert_billed(run.result, provider)
    assert names(run) == ["max_cost"]


@pytest.mark.anyio
async def test_a_langchain_batch_holds_its_blocks_limit(provider):
    policy = {"max_tokens": 2200}

    async with DefaultAsyncHttpxClient() as client, AGENTS["langchain"].bridge(policy) as stop:
        agent = hosts.langchain_agent(stop, client=client)
        states = await agent.abatch([{"messages": "Go."}] * 20)

    replies = [state["messages"][-1].text for state in states]
    assert 0 < replies.count("Hello there.") == provider.billed_calls < 20
    assert sum("Stopped by max_tokens" in each for each in replies) == 20 - provider.billed_calls
    assert share_used(policy, provider) <= 1
    assert_billed(stop.result, provider)
