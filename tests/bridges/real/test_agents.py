"""What holds in every agent framework."""

import asyncio
import os
import signal
import threading

import pytest

from gepa_stoppers import ConfigurationError, StopperError, StopReason, Supervisor, report_usage
from tests.bridges.real.agent_hosts import AGENTS, ASYNC_AGENTS, Script
from tests.bridges.real.helpers import SharedBudget, Watcher, names

PRICES = {"input": 1000, "output": 2000}  # A call costs two cents.
PROMPT = ["pydantic-ai", "langchain", "langchain-sync"]


@pytest.fixture(params=AGENTS)
def host(request):
    return AGENTS[request.param]


@pytest.fixture
def abrupt_stop(tmp_path):
    """Like a timeout it gives no grace, but it comes when the test touches the file."""
    return {"file": {"path": tmp_path / "stop", "grace": 0}}


@pytest.fixture
def hang(tmp_path):
    """Stops the run once this many calls of its second step have hung."""
    released = threading.Event()

    def hang(calls):
        together = threading.Barrier(calls, (tmp_path / "stop").touch, timeout=60)

        def call(step):
            if step == 2:
                together.wait()
                released.wait(60)
            return "worked"

        return call

    yield hang
    released.set()


def fail(step):
    raise ValueError("no such page")


@pytest.mark.parametrize(
    ("policy", "calls"),
    [
        ({"step_count_is": 3}, 3),
        ({"has_tool_call": "work"}, 1),
        ({"repeated_tool_call": 2}, 1),
    ],
    ids=str,
)
def test_a_stopper_ends_the_run_at_its_step(host, policy, calls):
    stop, script = host.bridge(policy, prices=PRICES), Script()

    conversation = host.run(stop, script)

    assert script.calls == calls
    assert names(stop) == [*policy]
    assert sorted(conversation.answers) == conversation.called
    assert (stop.result.total_tokens, stop.result.cost) == pytest.approx((15 * calls, calls / 50))


@pytest.mark.parametrize("policy", [{"max_tokens": 2500}, {"max_cost": 2.6}], ids=str)
def test_a_spend_limit_holds_for_a_model_in_this_process(host, policy):
    stop, script = host.bridge(policy, prices=PRICES), Script(tokens=(200, 10))

    host.run(stop, script)

    spent = {"max_tokens": 210 * script.calls, "max_cost": 0.22 * script.calls}
    assert (stop.result.total_tokens, stop.result.cost) == pytest.approx((*spent.values(),))
    assert all(limit / 4 < spent[name] <= limit for name, limit in policy.items())
    assert names(stop) == [*policy]


def test_a_reply_that_the_cap_cuts_is_charged_and_its_tools_do_not_run(host):
    watcher, worked = Watcher(), []
    stop = host.bridge({"max_tokens": 2500}, observers=watcher)
    script = Script(tokens=(10, 9000), on_work=worked.append)

    host.run(stop, script)

    assert ([call.outcome for call in watcher.calls], worked) == (["cut"], [])
    assert stop.result.total_tokens == 10 + script.cap <= 2500
    assert names(stop) == ["max_tokens"]


def test_failed_tools_are_errors(host):
    stop, script = host.bridge({"tool_errors": 4}), Script(on_work=fail)

    host.run(stop, script)

    assert (script.calls, names(stop)) == (2, ["tool_errors"])


def test_a_run_that_ends_by_itself_shows_each_step(host):
    watcher, before = Watcher(), signal.getsignal(signal.SIGTERM)
    stop = host.bridge({"step_count_is": 2, "signal": True}, observers=watcher)

    host.run(stop, Script(answers_at=2))

    first, last = watcher.states
    assert [(call.name, call.arguments) for call in first.tool_calls] == [("work", {"step": 1})] * 2
    assert [each.result for each in first.tool_results] == ["worked"] * 2
    assert (last.text, last.tool_calls, last.total_tokens) == ("done", (), 30)
    assert watcher.results == [stop.result]
    assert stop.result.stop_reason == StopReason.COMPLETED
    assert stop.result.cost is None
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_host_that_raises_still_ends_the_run(host):
    watcher, before = Watcher(), signal.getsignal(signal.SIGTERM)
    stop = host.bridge("signal", observers=watcher)

    with pytest.raises(ConnectionError, match="the model is down"):
        host.run(stop, Script(fails_at=2))

    assert [result.stop_reason for result in watcher.results] == [StopReason.ERROR]
    assert signal.getsignal(signal.SIGTERM) == before


def test_sigterm_ends_the_run_after_its_step(host):
    def terminate(step):
        os.kill(os.getpid(), signal.SIGTERM)
        while not watcher.runs[0].stopped_by:
            threading.Event().wait(0.01)

    watcher = Watcher()
    stop, script = host.bridge("signal", observers=watcher), Script(on_reply=terminate)

    conversation = host.run(stop, script)

    assert (script.calls, names(stop), stop.result.interrupted) == (1, ["signal"], True)
    assert list(conversation.answers.values()) == ["worked"] * 2


def test_a_policy_that_has_fired_allows_no_call(host, tmp_path):
    (tmp_path / "stop").touch()
    stop, script = host.bridge({"file": tmp_path / "stop"}), Script()

    host.run(stop, script)

    assert (script.calls, names(stop)) == (0, ["file"])


@pytest.mark.parametrize("name", PROMPT)
@pytest.mark.parametrize("hung", ["on_work", "on_reply"])
def test_a_hung_call_is_abandoned(name, hung, hang, abrupt_stop):
    host = AGENTS[name]
    stop, script = host.bridge(abrupt_stop), Script(**{hung: hang(2 if hung == "on_work" else 1)})

    conversation = host.run(stop, script)

    assert (script.calls, names(stop), stop.result.total_iterations) == (2, ["file"], 1)
    assert stop.result.elapsed_seconds < 30
    assert sorted(conversation.answers) == conversation.called
    cut_off = [id for id, text in conversation.answers.items() if "the run stopped" in text]
    assert sorted(cut_off) == (["call-2a", "call-2b"] if hung == "on_work" else [])


@pytest.mark.parametrize("name", ["ai-query", "openai-agents"])
def test_elsewhere_an_abrupt_stop_waits_for_the_step_and_keeps_it(name, abrupt_stop, tmp_path):
    def outlast(step):
        (tmp_path / "stop").touch()
        while not watcher.runs[0].stopped_by:
            threading.Event().wait(0.01)
        threading.Event().wait(0.2)  # Time for a bridge to cut it off, if it were going to.
        return "worked"

    watcher = Watcher()
    stop, script = AGENTS[name].bridge(abrupt_stop, observers=watcher), Script(on_work=outlast)

    conversation = AGENTS[name].run(stop, script)

    assert names(stop) == ["file"]
    assert conversation.answers == {"call-1a": "worked", "call-1b": "worked"}


def test_a_shared_budget_is_claimed_before_each_call(host):
    stop, first, second = host.bridge(SharedBudget(5)), Script(answers_at=3), Script()

    host.run(stop, first)
    host.run(stop, second)

    assert (first.calls, second.calls, names(stop)) == (3, 2, ["SharedBudget"])


def test_what_tools_report_is_counted(host):
    stop = host.bridge({"step_count_is": 1})

    host.run(stop, Script(on_work=lambda step: report_usage(tokens=100) or "worked"))

    assert stop.result.total_tokens == 215


def test_a_score_stopper_is_refused(host):
    with pytest.raises(ConfigurationError, match="plateau needs score"):
        host.bridge({"plateau": 3})


def test_a_cost_limit_without_a_price_is_refused_before_any_call(host):
    script = Script()

    with pytest.raises(ConfigurationError, match="no known price"):
        host.run(host.bridge({"max_cost": 1}), script)

    assert script.calls == 0


# pydantic-ai's function model estimates usage where it is given none.
@pytest.mark.parametrize("name", sorted(AGENTS.keys() - {"pydantic-ai"}))
def test_a_reply_without_usage_counts_as_an_estimate(name):
    host, watcher = AGENTS[name], Watcher()
    stop = host.bridge({"max_cost": 100}, prices=PRICES, observers=watcher)

    host.run(stop, Script(tokens=(0, 0), answers_at=1))

    assert [(call.outcome, call.estimated) for call in watcher.calls] == [("answered", True)]
    assert stop.result.estimated_cost == stop.result.cost > 0


def test_a_stopper_that_raises_ends_the_run(host):
    script = Script()

    with pytest.raises(StopperError, match="ZeroDivisionError") as raised:
        host.run(host.bridge(lambda state: 1 / 0), script)

    assert script.calls == raised.value.partial_result.total_iterations == 1


def test_an_observer_that_raises_ends_the_run(host):
    script = Script()

    with pytest.raises(ZeroDivisionError):
        host.run(host.bridge(None, observers=lambda record, candidate_id: 1 / 0), script)

    assert script.calls == 1


@pytest.mark.anyio
@pytest.mark.parametrize("name", ASYNC_AGENTS)
async def test_one_bridge_serves_runs_at_once(name):
    host, scripts = AGENTS[name], [Script(), Script(answers_at=2), Script()]
    stop = host.bridge({"step_count_is": 3})

    await asyncio.gather(*(host.drive(stop, script) for script in scripts))

    assert [script.calls for script in scripts] == [3, 2, 3]


@pytest.mark.anyio
@pytest.mark.parametrize("name", ASYNC_AGENTS)
async def test_an_enclosing_run_limits_its_tokens(name):
    host, script = AGENTS[name], Script(tokens=(200, 10))

    async with Supervisor({"max_tokens": 2500}) as outer, outer.work():
        for _ in range(2):  # A host that stops by raising gives the first run its error.
            await host.drive(host.bridge(None), script)
        pytest.fail("the stop did not leave the outer block")

    assert 0 < 210 * script.calls == outer.result.total_tokens <= 2500
    assert names(outer) == ["max_tokens"]
