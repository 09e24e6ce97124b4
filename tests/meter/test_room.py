"""A budget can be spent: how calls are capped, and how they share the room."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import pytest

from gepa_stoppers import Supervisor
from gepa_stoppers_meter import meter
from tests.meter.asking import FORMATS, asking
from tests.meter.provider import Reply

_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")


def caps(provider):
    bodies = (each.body.get("generationConfig", each.body) for each in provider.requests)
    return [next((body[name] for name in _CAPS if name in body), None) for body in bodies]


def until(condition):
    while not condition():  # The test's own timeout ends this.
        threading.Event().wait(0.002)


@pytest.mark.parametrize("cap", [None, 30_000])
@pytest.mark.parametrize("format", FORMATS)
def test_under_a_distant_limit_a_request_goes_out_as_it_was_written(client, provider, format, cap):
    tools = {"responses": [{"type": "web_search"}], "messages": [{"type": "web_search_20250305"}]}
    request = asking(
        format, cap=cap or (100 if format == "messages" else None), tools=tools.get(format)
    )
    request.post(client, provider.url)
    with meter({"max_cost": 100}):
        request.post(client, provider.url)
    assert provider.requests[0].raw == provider.requests[1].raw


@pytest.mark.parametrize("format", FORMATS)
def test_the_clients_own_cap_is_lowered_to_what_fits(client, provider, format):
    with meter({"max_tokens": 1000}) as metered:
        assert asking(format, cap=100_000).post(client, provider.url).status_code == 200
    assert 700 < caps(provider)[0] < 1000
    assert not metered.result.stopped_by


@pytest.mark.parametrize(("limit", "sent"), [(21_000, 1), (19_000, 0)])
@pytest.mark.parametrize(
    "request_",
    [
        asking("messages", cap=60_000, thinking={"type": "enabled", "budget_tokens": 20_000}),
        asking(cap=None, model="mine", reasoning={"max_tokens": 20_000}),
    ],
)
def test_a_cap_stays_above_a_thinking_budget(client, provider, request_, limit, sent):
    with meter({"max_tokens": limit}):
        request_.post(client, provider.url)
    assert [cap > 20_000 for cap in caps(provider)] == [True] * sent


def test_a_cap_in_a_field_that_some_servers_ignore_is_not_relied_on(client, provider):
    request = asking(cap=None, model="deepseek-chat", max_completion_tokens=100)
    for limit in (10**6, 1000):
        with meter({"max_tokens": limit}):
            request.post(client, provider.url)
    assert [each.body.get("max_tokens") for each in provider.requests] == [None, 100]


@pytest.mark.parametrize("status", [400, 402, 413, 422])
def test_our_cap_is_lowered_however_the_server_rejects_it(client, provider, status):
    provider.respond = lambda _: Reply(status=status if caps(provider)[-1] > 5000 else 200)
    with meter({"max_tokens": 200_000}):
        for _ in range(2):
            assert asking(cap=None, model="mine").post(client, provider.url).status_code == 200
    assert caps(provider)[1:] == [32_768, 8_192, 4_096, 4_096]


def test_an_error_that_is_not_about_our_cap_still_reaches_the_client(client, provider):
    provider.script(Reply(), Reply(status=400, error="No such role."))
    with meter({"max_tokens": 3000}):
        replies = [asking(cap=None).post(client, provider.url) for _ in range(2)]
    assert ("No such role" in replies[1].text, provider.billed_calls) == (True, 1)
    assert len(provider.requests) <= 3


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_a_reply_that_its_share_cut_is_asked_for_again_and_arrives_once(
    client, provider, format, stream
):
    gate, calls = threading.Event(), []
    provider.script(Reply(gate=gate), Reply("word " * 4500))
    log = SimpleNamespace(on_call=lambda call: calls.append(call.outcome))
    with (
        meter({"max_tokens": 16_000, "max_evaluations": 2}, observers=log) as metered,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(asking().post, client, provider.url)
        until(lambda: provider.requests)
        long = pool.submit(asking(format, cap=9000, stream=stream).post, client, provider.url)
        until(lambda: "cut" in calls)
        gate.set()
    words = long.result().text.count("word")
    assert words == asking(format, cap=9000, stream=stream).post(client, provider.url).text.count(
        "word"
    )
    assert (caps(provider)[1:3], sorted(calls)) == ([4096, 9000], ["answered", "answered", "cut"])
    assert (metered.result.total_evaluations, metered.result.total_iterations) == (2, 2)


def test_a_call_with_effects_waits_for_its_room_and_is_sent_once(client, provider):
    provider.script(Reply(gate=(gate := threading.Event())), Reply("word " * 4500))
    request = asking("messages", cap=9000, container="c1")
    with meter({"max_tokens": 12_000}) as metered, ThreadPoolExecutor() as pool:
        pool.submit(asking(cap=4000).post, client, provider.url)
        until(lambda: provider.requests)
        pool.submit(request.post, client, provider.url)
        until(lambda: metered.run.waiting)
        gate.set()
    assert caps(provider) == [4000, 9000]


def test_room_goes_in_order_of_arrival(client, provider):
    provider.script(Reply(gate=(gate := threading.Event())), Reply())
    with meter({"max_tokens": 4000}) as metered, ThreadPoolExecutor() as pool:
        for place, cap in enumerate([2000, 3000, 1100, 1101]):
            pool.submit(asking(cap=cap).post, client, provider.url)
            until(lambda: provider.requests and metered.run.waiting == place)  # noqa: B023
        gate.set()
    assert caps(provider)[:2] == [2000, 3000]


def test_a_lone_stream_takes_nearly_all_the_room_and_is_not_held_back(client, provider):
    provider.script(Reply("one two", gate=(gate := threading.Event())))
    with (
        meter({"max_tokens": 100_000}),
        asking(cap=None, model="mine", stream=True).stream(client, provider.url) as reply,
    ):
        assert b"two" not in next(reply.iter_bytes())
        gate.set()
    assert caps(provider)[0] > 94_000


@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_with_all_the_room_ends_the_run_on_its_limit(client, provider, stream):
    provider.script(Reply("word " * 3000))
    with meter({"max_tokens": 2000}) as metered:
        asking(cap=None, stream=stream).post(client, provider.url)
        pytest.fail("the program was given a cut reply")
    assert (metered.result.stopped_by[0].name, provider.billed_calls) == ("max_tokens", 1)


def test_a_share_fits_the_tightest_of_nested_runs(client, provider):
    for outer, inner in [(1000, 10**6), (10**6, 1000)]:
        with meter(), Supervisor({"max_tokens": outer}), Supervisor({"max_tokens": inner}):
            asking(cap=None).post(client, provider.url)
    assert [700 < cap < 1000 for cap in caps(provider)] == [True, True]


def test_a_hung_call_whose_client_has_left_gives_way(provider, monkeypatch):
    monkeypatch.setattr("gepa_stoppers_meter._clients.relays.GIVE_WAY_SECONDS", 0)
    provider.script(Reply(fault="hang"), Reply())

    async def main():
        async with httpx2.AsyncClient() as client, meter({"max_tokens": 9000}):
            hung = asyncio.create_task(asking(cap=None).post(client, provider.url))
            while not provider.requests:  # noqa: ASYNC110
                await asyncio.sleep(0.002)
            hung.cancel()
            return await asking(cap=None).post(client, provider.url)

    assert asyncio.run(main()).status_code == 200


def test_a_stop_says_what_the_call_needed_and_the_limit_that_it_names_is_enough(client, provider):
    image = {"type": "image_url", "image_url": {"url": "http://images.test/a.png"}}
    request = asking(messages=[{"role": "user", "content": [image]}], cap=None)
    with meter({"max_cost": 0.001}) as metered:
        request.post(client, provider.url)
    why = metered.result.explanation
    assert "for its input, of which its largest image takes 48,169, 4,096 for its reply" in why
    enough = float(why.partition("A limit of $")[2].split()[0])
    with meter({"max_cost": enough}):
        assert request.post(client, provider.url).status_code == 200


@pytest.mark.parametrize(
    ("request_", "field"),
    [
        (asking("responses", tools=[{"type": "web_search"}]), "max_tool_calls"),
        (asking("messages", tools=[{"type": "web_search_20250305", "max_uses": 8}]), "max_uses"),
    ],
)
def test_a_servers_tool_is_given_fewer_uses_when_room_is_short(client, provider, request_, field):
    for limit in (200_000, 30_000, 10_000):
        with meter({"max_tokens": limit}) as metered:
            request_.post(client, provider.url)
    bodies = [json.dumps(each.body) for each in provider.requests]
    assert [f'"{field}": {uses}' in body for uses, body in zip((3, 1), bodies, strict=True)] == [
        True
    ] * 2
    assert "for web search" in metered.result.explanation


def test_a_signed_request_is_never_rewritten(client, provider):
    request = asking(cap=None, stream=True)
    request = request._replace(headers={"Authorization": "AWS4-HMAC-SHA256 made-up"})
    request.post(client, provider.url)
    for limit in (20_000, 10_000):
        with meter({"max_tokens": limit}) as metered:
            request.post(client, provider.url)
    assert [each.raw for each in provider.requests] == [provider.requests[0].raw] * 2
    assert "whose cap cannot be lowered" in metered.result.explanation


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 8192 tokens and your request has 300 input tokens.",
        "Maximum context length is 8,192 tokens. You asked for {both} (300 read, {cap} written).",
        "Input tokens + max_new_tokens must be <= 8192. Given: 300 input tokens and {cap} new.",
        "max_tokens exceeds the maximum for this model.",
    ],
)
def test_a_rejected_cap_does_not_fall_to_some_other_number_in_the_error(client, provider, message):
    def respond(request):
        if (cap := request.body["max_tokens"]) + 300 <= 8192:
            return Reply("word " * 3000)
        text = message.format(cap=cap, both=cap + 300)
        return Reply(status=400, error={"error": {"message": text, "code": 400}})

    provider.respond = respond
    request = asking(cap=None, model="mine", messages=[{"role": "user", "content": "word " * 180}])
    with meter({"max_tokens": 5_000_000}):
        assert request.post(client, provider.url).text.count("word") == 3000
    assert provider.billed_calls == 1


def test_a_hung_stream_that_its_client_left_gives_up_its_room(client, provider):
    provider.script(Reply("word " * 20, fault="hang"), Reply())
    with httpx2.Client(timeout=None) as patient, meter({"max_tokens": 3000}) as metered:
        with asking(cap=None, stream=True).stream(patient, provider.url) as response:
            next(response.iter_bytes())
        assert asking(cap=None).post(client, provider.url).status_code == 200
    assert metered.result.estimated_cost > 0


@pytest.mark.parametrize("limit", [100_000, 3000])
def test_a_blocking_call_by_the_reader_of_an_async_stream(client, provider, limit):
    provider.script(Reply("a b c", gate=(gate := threading.Event())), Reply())
    request = asking(cap=None, model="mine", stream=True)

    async def main():
        async with (
            httpx2.AsyncClient() as streaming,
            meter({"max_tokens": limit}) as metered,
            request.stream(streaming, provider.url) as response,
        ):
            try:
                asking("embeddings").post(client, provider.url)
            finally:
                gate.set()
            await response.aread()
        return metered.result

    explanation = asyncio.run(main()).explanation
    assert ("blocks the thread" in explanation, provider.billed_calls) == (
        (False, 2) if limit > 32_000 else (True, 1)
    )
