"""What plugins see of a call, and what they can do about it."""

import asyncio
import json
import threading
from types import SimpleNamespace

import aiohttp
import anyio
import anyio.lowlevel
import httpx2
import pytest

from gepa_stoppers import (
    CallRefused,
    ConfigurationError,
    Stopper,
    StopperError,
    Supervisor,
    ToolCall,
    ToolResult,
    ToolStep,
    hookimpl,
    load_policy,
)
from gepa_stoppers_meter import meter
from tests.meter.asking import FORMATS, asking
from tests.meter.provider import Reply

FAR = {"max_cost": 100}


class Log:
    def __init__(self):
        self.requests, self.calls = [], []

    def before_call(self, request):
        self.requests.append(request)

    def on_call(self, call):
        self.calls.append(call)


def refuse(request):
    raise CallRefused("not an approved model")


async def refuse_later(request):
    await anyio.lowlevel.checkpoint()
    refuse(request)


def test_a_request_and_its_record_say_who_called_what(client, provider):
    provider.script(Reply(headers={"x-request-id": "req_7"}))
    outer = Supervisor(FAR, observers=(log := Log()), labels={"team": "a", "job": "x"})
    with meter(labels={"site": "eu"}), outer as run, Supervisor(labels={"job": "y"}):
        asking().post(client, provider.url)
    [request], [call] = log.requests, log.calls
    labels = {"site": "eu", "team": "a", "job": "y"}
    assert (request.provider, request.model, request.host) == ("openai", "gpt-4o-mini", "127.0.0.1")
    assert request.labels == call.labels == labels
    assert json.loads(json.dumps(request.body)) == asking().body
    assert (call.outcome, call.status, call.request_id) == ("answered", 200, "req_7")
    assert (call.tokens, call.cost, call.estimated) == (provider.tokens, run.result.cost, False)
    assert "Hi" not in repr(call)
    for change in (lambda it: it.pop("model"), lambda it: it["messages"][0].update(role="x")):
        with pytest.raises(TypeError, match="read-only"):
            change(request.body)


@pytest.mark.parametrize("hook", [refuse, refuse_later])
@pytest.mark.parametrize("format", FORMATS)
def test_a_refusal_is_a_403_that_costs_nothing_and_ends_nothing(client, provider, format, hook):
    rule, log = SimpleNamespace(before_call=hook), Log()
    with meter({"max_evaluations": 1}, observers=[rule, log]) as metered:
        replies = [asking(format).post(client, provider.url) for _ in range(2)]
    assert [each.status_code for each in replies] == [403, 403]
    assert "not an approved model" in replies[0].json()["error"]["message"]
    assert [(each.outcome, each.status, each.cost) for each in log.calls] == [
        ("refused", 403, 0)
    ] * 2
    assert (provider.requests, metered.result.stopped_by) == ([], ())


def test_aiohttp_is_given_a_refusal_too(provider):
    async def main():
        rule = SimpleNamespace(before_call=refuse)
        async with aiohttp.ClientSession() as session, meter(FAR, observers=rule):
            response = await session.post(provider.url + asking().path, json=asking().body)
            return response.status, await response.json()

    status, body = asyncio.run(main())
    assert (status, "approved" in body["error"]["message"]) == (403, True)


@pytest.mark.anyio
@pytest.mark.parametrize("is_blocking", [False, True])
async def test_async_hooks_are_heard_even_if_the_caller_blocks_the_loop(
    client, provider, is_blocking
):
    seen = []

    class Hooks:
        async def before_call(self, request):
            await anyio.lowlevel.checkpoint()
            seen.append(request.model)

        async def on_call(self, call):
            await anyio.lowlevel.checkpoint()
            seen.append(call.outcome)

    async with httpx2.AsyncClient() as other, meter(FAR, observers=Hooks()):
        for _ in range(2):
            asking().post(client, provider.url) if is_blocking else await asking().post(
                other, provider.url
            )
    assert sorted(seen) == ["answered"] * 2 + ["gpt-4o-mini"] * 2


@pytest.mark.parametrize(
    ("reply", "outcome", "is_free"),
    [
        (Reply(status=502), "failed", True),
        (Reply(extra={"error": {"message": "no"}}, usage=False), "failed", True),
        (Reply(status=504), "lost", False),
        (Reply(fault="drop"), "lost", False),
        (Reply("word " * 30), "cut", False),
    ],
)
def test_on_call_hears_of_every_ending(client, provider, reply, outcome, is_free):
    provider.script(reply)
    with meter(FAR, observers=(log := Log()), max_output_tokens=20) as metered:
        try:
            asking(cap=None).post(client, provider.url)
        except httpx2.TransportError:
            assert reply.fault
    [call] = log.calls
    assert (call.outcome, call.estimated, call.cost == 0) == (outcome, outcome == "lost", is_free)
    assert (call.tokens, call.cost) == (metered.result.total_tokens, metered.result.cost)


def test_on_call_hears_of_calls_that_a_stop_cut_off_or_refused(client, provider):
    provider.script(Reply(fault="hang"))
    stop = SimpleNamespace(live=True, grace=0)
    stopper = type("Stop", (), vars(stop) | {"__call__": lambda *_: provider.billed_calls > 0})()
    with meter([FAR, stopper], observers=(log := Log())) as cut_off:
        asking().post(client, provider.url)
    with meter({"max_tokens": 5}, observers=log):
        asking().post(client, provider.url)
    assert [each.outcome for each in log.calls] == ["lost", "refused"]
    assert log.calls[0].cost == cut_off.result.cost == cut_off.result.estimated_cost > 0


@pytest.mark.parametrize("hook", ["before_call", "on_call", "model_price"])
def test_a_hook_that_raises_ends_the_run_with_its_error(client, provider, hook):
    def broken(**_):
        raise OSError("the warehouse is down")

    replies, metered = [], meter(FAR, observers=SimpleNamespace(**{hook: broken}))
    with pytest.raises(OSError, match="warehouse"), metered:  # noqa: PT012
        while True:
            replies.append(asking().post(client, provider.url).status_code)
    assert replies == [200] * provider.billed_calls == [200] * (hook == "on_call")
    assert metered.result.explanation == "OSError: the warehouse is down"


@pytest.mark.parametrize("hook", ["before_call", "on_call", "model_price"])
def test_a_hook_that_hangs_does_not_hold_up_a_stop(client, provider, hook, monkeypatch):
    monkeypatch.setattr("gepa_stoppers._run.hooks._HUNG_SECONDS", 0.01)
    is_hung, never = threading.Event(), threading.Event()

    class OnceHung(Stopper):
        live, grace = True, 0

        def __call__(self, state):
            return is_hung.is_set()

    hung = SimpleNamespace(**{hook: lambda **_: (is_hung.set(), never.wait())[0]})
    with meter([FAR, OnceHung()], observers=hung) as metered:
        while True:
            asking().post(client, provider.url)
    never.set()
    assert [cause.name for cause in metered.result.stopped_by] == ["OnceHung"]


def test_a_hook_that_hangs_does_not_hold_up_a_budget_whose_grace_has_no_end(
    client, provider, monkeypatch
):
    monkeypatch.setattr("gepa_stoppers._run.hooks._HUNG_SECONDS", 0.01)
    monkeypatch.setattr("gepa_stoppers._run.model_call._STOPPING_SECONDS", 0.01)
    never = threading.Event()
    hung = SimpleNamespace(on_call=lambda: never.wait())  # noqa: PLW0108
    with meter({"max_evaluations": 1}, observers=hung) as metered:
        while True:
            asking().post(client, provider.url)
    never.set()
    assert (metered.result.stopped_by[0].name, provider.billed_calls) == ("max_evaluations", 1)


class TwoFailures(Stopper):
    failures = 0

    def on_call(self, call):
        self.failures += call.outcome == "failed"

    def __call__(self, state):
        return self.failures >= 2


def test_a_stopper_with_on_call_is_asked_after_each_call_even_inside_work(client, provider):
    provider.script(Reply(status=500))
    with meter(), Supervisor(TwoFailures()) as run:
        while True:
            with run.work():
                asking().post(client, provider.url)
    assert (len(provider.requests), run.result.total_iterations) == (2, 0)


def test_a_stopper_is_blamed_for_its_own_hook(client, provider):
    broken = type("Broken", (TwoFailures,), {"before_call": lambda self: 1 / 0})()
    with pytest.raises(StopperError, match="Broken raised ZeroDivisionError"), meter(broken):
        asking().post(client, provider.url)


@pytest.mark.parametrize(
    "policy", [{"max_evaluations": 3}, lambda state: state.total_evaluations > 2]
)
def test_a_call_in_no_work_is_an_evaluation_and_no_iteration(client, provider, policy):
    with meter(), Supervisor(policy) as run:
        while True:
            asking().post(client, provider.url)
    assert (provider.billed_calls, run.result.total_evaluations, run.result.total_iterations) == (
        3,
        3,
        0,
    )


def test_a_hook_may_call_a_model_which_is_counted_but_not_shown_to_it(client, provider):
    class Guard(Log):
        def before_call(self, request):
            super().before_call(request)
            asking("messages").post(client, provider.url)

    with meter(FAR, observers=(guard := Guard())) as metered:
        asking().post(client, provider.url)
    assert (len(guard.requests), provider.billed_calls) == (1, 2)
    assert metered.result.cost == pytest.approx(provider.cost)


def test_prices_go_from_the_house_to_hooks_to_the_run(client, provider, house, tmp_path):
    class Prices:
        @hookimpl
        def model_price(self, provider, model):
            return (
                {"input": 0, "output": 2}
                if (provider, model) in {("openai", it) for it in "ab"}
                else None
            )

    def rates(names, output):
        return "".join(f"prices.{name} = {{ input = 0, output = {output} }}\n" for name in names)

    house("[meter]\n" + rates("a", 1))
    (tmp_path / "policy.toml").write_text("[stop]\nmax_cost = 1\n[meter]\n" + rates("abcd", 4))
    own = {name: {"input": 0, "output": 3} for name in "abc"} | {"input": 0, "output": 5}
    policy, log = load_policy(tmp_path / "policy.toml"), Log()
    with meter(policy, prices=own, plugins=[Prices()], observers=log):
        for name in "abcde":
            asking(model=name).post(client, provider.url)
    assert [call.cost / call.output_tokens * 1e6 for call in log.calls] == pytest.approx(
        [1, 2, 3, 4, 5]
    )


@pytest.mark.parametrize("table", ["price = 1", "prices = { input = 1 }", 'lost_calls = "never"'])
def test_a_wrong_meter_table_is_refused_in_either_file(house, tmp_path, table):
    (tmp_path / "policy.toml").write_text(f"max_cost = 1\n[meter]\n{table}")
    with pytest.raises(ConfigurationError, match=r"policy\.toml: (meter|prices)"):
        load_policy(tmp_path / "policy.toml")
    house(f"[meter]\n{table}")
    with pytest.raises(ConfigurationError, match="HOUSE"), Supervisor():
        pass


def test_a_hooks_wrong_price_ends_the_run_before_the_call(client, provider):
    wrong = SimpleNamespace(model_price=lambda: {"input": 1})
    with pytest.raises(ConfigurationError, match="model_price hook"), meter(FAR, observers=wrong):
        asking().post(client, provider.url)
    assert not provider.requests


@pytest.mark.parametrize("labels", ["team", {"team": None}, {"": "x"}, {1: "x"}])
def test_wrong_labels_are_refused(labels):
    for block in (meter(labels=labels), Supervisor(labels=labels)):
        with pytest.raises(ConfigurationError, match="labels"), block:
            pass


_ARGUMENTS = {"path": "a"}
_CONVERSATIONS = {
    "/v1/chat/completions": {
        "messages": [
            {
                "role": "assistant",
                "tool_calls": [
                    {"id": "read", "function": {"name": "read", "arguments": '{"path": "a"}'}}
                ],
            },
            {"role": "tool", "tool_call_id": "read", "content": "Error: gone"},
        ]
    },
    "/v1/responses": {
        "input": [
            {
                "type": "function_call",
                "call_id": "read",
                "name": "read",
                "arguments": '{"path": "a"}',
            },
            {"type": "function_call_output", "call_id": "read", "output": "Error: gone"},
        ]
    },
    "/v1/messages": {
        "messages": [
            {
                "role": "assistant",
                "content": [
                    {"type": "tool_use", "id": "read", "name": "read", "input": _ARGUMENTS}
                ],
            },
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "read",
                        "is_error": True,
                        "content": [{"type": "text", "text": "gone"}],
                    }
                ],
            },
        ]
    },
    "/v1beta/models/m:generateContent": {
        "contents": [
            {"role": "model", "parts": [{"functionCall": {"name": "read", "args": _ARGUMENTS}}]},
            {
                "role": "user",
                "parts": [{"functionResponse": {"name": "read", "response": {"error": "gone"}}}],
            },
        ]
    },
    "/model/m/converse": {
        "messages": [
            {
                "role": "assistant",
                "content": [
                    {"toolUse": {"toolUseId": "read", "name": "read", "input": _ARGUMENTS}}
                ],
            },
            {
                "role": "user",
                "content": [
                    {
                        "toolResult": {
                            "toolUseId": "read",
                            "status": "error",
                            "content": [{"text": "gone"}],
                        }
                    }
                ],
            },
        ]
    },
    "/api/chat": {
        "messages": [
            {
                "role": "assistant",
                "tool_calls": [{"function": {"name": "read", "arguments": _ARGUMENTS}}],
            },
            {"role": "tool", "tool_name": "read", "content": "Error: gone"},
        ]
    },
}


@pytest.mark.parametrize("path", _CONVERSATIONS)
def test_steps_have_one_form_in_every_format(client, provider, path):
    [(name, turn)] = _CONVERSATIONS[path].items()
    log = Log()
    with meter(FAR, observers=[log, SimpleNamespace(before_call=refuse)]):
        client.post(provider.url + path, json={"model": "m", name: [*turn, *turn]})
    step = ToolStep(
        (ToolCall("read", "read", _ARGUMENTS),), (ToolResult("read", "read", "Error: gone"),)
    )
    assert log.requests[0].steps == (step, step)
