"""A program sees the same replies with and without the meter."""

import threading

import httpx2
import pytest

from gepa_stoppers import StopReason, Supervisor
from gepa_stoppers_meter import meter
from tests.meter.asking import FORMATS, asking
from tests.meter.provider import Reply

FAR = {"max_cost": 100}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", [*FORMATS, "embeddings"])
def test_a_reply_is_the_same_byte_for_byte_and_is_charged_its_bill(
    client, provider, format, stream
):
    provider.script(Reply('Say "usage":null é\r\n\r\n', headers={"X-Request-Id": "7"}, gzip=True))
    request = asking(format, stream=stream and format != "embeddings")
    plain = request.post(client, provider.url)
    provider.cost = provider.tokens = 0
    with meter() as counted, Supervisor(FAR) as run:
        metered = request.post(client, provider.url)
    assert (metered.status_code, metered.content) == (200, plain.content)
    assert metered.headers["X-Request-Id"] == "7"
    assert metered.headers["Content-Type"] == plain.headers["Content-Type"]
    assert (run.result.cost, run.result.total_tokens) == (
        pytest.approx(provider.cost),
        provider.tokens,
    )
    assert [usage.tokens for usage in counted.spend.values()] == [provider.tokens]


def test_a_client_that_asks_for_usage_gets_it_and_its_own_bytes_are_sent(client, provider):
    request = asking(stream=True, stream_options={"include_usage": True})
    plain = request.post(client, provider.url)
    with meter(), Supervisor(FAR):
        assert request.post(client, provider.url).content == plain.content
    assert b'"total_tokens"' in plain.content
    assert provider.requests[0].raw == provider.requests[1].raw


@pytest.mark.parametrize("format", FORMATS)
def test_a_stream_is_not_held_back(client, provider, format):
    provider.script(Reply("one two three", gate=(gate := threading.Event())))
    request = asking(format, stream=True)
    with meter(), Supervisor(FAR), request.stream(client, provider.url) as response:
        chunks = response.iter_bytes()
        assert b"three" not in next(chunks)
        gate.set()
        assert b"three" in b"".join(chunks)


@pytest.mark.parametrize("ending", [b"\n\n", b"\r\n\r\n", b"\r\r"])
def test_events_are_read_however_they_are_split(ending):
    events = [
        b": keep alive",
        b'data: {"choices":[{"delta":{},"finish_reason":"stop"}],"usage":null}',
        b'data: {"choices":[],\ndata: "usage":{"prompt_tokens":3,"completion_tokens":4}}',
        b"data: [DONE]",
        b"",
    ]
    whole, headers = ending.join(events), {"Content-Type": "text/event-stream"}

    def answer(request):
        return httpx2.Response(200, headers=headers, content=(bytes([each]) for each in whole))

    with (
        httpx2.Client(transport=httpx2.MockTransport(answer)) as client,
        meter(),
        Supervisor(FAR) as run,
    ):
        seen = asking(stream=True).post(client, "http://localhost").content
    assert seen == ending.join([events[0], events[1].replace(b',"usage":null', b""), *events[3:]])
    assert run.result.total_tokens == 7


@pytest.mark.parametrize("status", [400, 401, 429, 500, 502, 503])
def test_an_error_passes_through_and_costs_nothing(client, provider, status):
    provider.script(Reply(status=status, headers={"Retry-After": "7"}))
    plain = asking().post(client, provider.url)
    with meter(), Supervisor(FAR) as run:
        metered = asking().post(client, provider.url)
    assert (metered.status_code, metered.content) == (status, plain.content)
    assert metered.headers["Retry-After"] == "7"
    assert (run.result.cost, len(provider.requests)) == (0, 2)


@pytest.mark.parametrize(("fault", "stream"), [("drop", False), ("cut", False), ("cut", True)])
def test_a_broken_connection_is_the_clients_own_error_and_counts_as_an_estimate(
    client, provider, fault, stream
):
    provider.script(Reply("word " * 50, fault=fault))
    with meter(), Supervisor(FAR) as run, pytest.raises(httpx2.TransportError):
        asking(stream=stream).post(client, provider.url)
    assert run.result.cost == run.result.estimated_cost >= provider.cost > 0


def test_a_server_that_cannot_be_reached_costs_nothing():
    def refuse(request):
        raise httpx2.ConnectError("refused")

    client = httpx2.Client(transport=httpx2.MockTransport(refuse))
    with meter(), Supervisor(FAR) as run, pytest.raises(httpx2.ConnectError):
        asking().post(client, "http://localhost")
    assert run.result.cost == 0


def test_a_stream_that_its_client_leaves_is_still_charged_its_bill(client, provider):
    provider.script(Reply("one two three", gate=(gate := threading.Event())))
    with meter(), Supervisor(FAR) as run:
        with asking(stream=True).stream(client, provider.url) as response:
            next(response.iter_bytes())
        gate.set()
    assert run.result.cost == pytest.approx(provider.cost)


@pytest.mark.parametrize("format", ["chat", "responses", "gemini"])
def test_a_long_reply_arrives_whole_under_a_distant_limit(client, provider, format):
    provider.script(Reply("word " * 10_000))
    with meter(), Supervisor(FAR):
        assert asking(format, cap=None).post(client, provider.url).text.count("word") >= 10_000


def test_no_cap_is_added_without_a_spend_limit(client, provider):
    with meter(), Supervisor({"timeout": 60}) as run:
        asking(cap=None).post(client, provider.url)
    assert provider.requests[0].body == asking(cap=None).body
    assert run.result.cost == pytest.approx(provider.cost)


@pytest.mark.parametrize("format", ["chat", "responses", "gemini"])
@pytest.mark.parametrize("most", [8192, 3000])
def test_a_cap_that_the_server_rejects_is_lowered_and_remembered(client, provider, format, most):
    provider.max_cap = most
    with meter(), Supervisor({"max_tokens": 15_000}):
        assert asking(format, cap=None).post(client, provider.url).status_code == 200
        sent = len(provider.requests)
        assert asking(format, cap=None).post(client, provider.url).status_code == 200
    assert len(provider.requests) == sent + 1 <= 5
    assert str(most) in provider.requests[-1].raw.decode()


@pytest.mark.parametrize(
    "rejected", [["max_completion_tokens"], ["max_tokens"], ["stream_options", "max_tokens"]]
)
def test_a_field_of_ours_that_the_server_rejects_is_left_out(client, provider, rejected):
    def respond(request):
        names = [name for name in rejected if name in request.body]
        return Reply(status=400, error=f"Unsupported parameter: {names[0]}") if names else Reply()

    provider.respond = respond
    with meter(), Supervisor({"max_tokens": 15_000}):
        assert asking(cap=None, stream=True).post(client, provider.url).status_code == 200
    assert provider.requests[-1].body.keys() & {"max_tokens", "max_completion_tokens"}


def test_a_rejection_of_the_clients_own_cap_is_passed_on(client, provider):
    provider.max_cap = 10
    with meter(), Supervisor(FAR):
        assert asking(cap=5000).post(client, provider.url).status_code == 400
    assert len(provider.requests) == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_a_reply_that_our_cap_cut_is_charged_and_is_an_error(client, provider, format, stream):
    provider.script(Reply("word " * 30))
    with meter(max_output_tokens=20), Supervisor(FAR) as run:
        response = asking(format, cap=None, stream=stream).post(client, provider.url)
    assert response.status_code == (200 if stream else 400)
    assert "Raise meter(max_output_tokens=...)" in response.text
    for ending in ("[DONE]", "response.incomplete", "message_stop", "MAX_TOKENS"):
        assert ending not in response.text
    assert run.result.cost == pytest.approx(provider.cost)


def test_a_reply_that_the_clients_own_cap_cut_is_passed_on(client, provider):
    with meter(), Supervisor(FAR):
        reply = asking(cap=1).post(client, provider.url).json()
    assert reply["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("policy", [{"max_cost": 0.0005}, {"max_tokens": 900}])
def test_a_small_budget_buys_calls_with_a_smaller_cap_until_one_is_cut(client, provider, policy):
    provider.script(*[Reply()] * 3, Reply("word " * 5000))
    statuses = []
    with meter(), Supervisor(policy) as run:
        while True:
            statuses.append(asking(cap=None).post(client, provider.url).status_code)
    assert (statuses, provider.billed_calls) == ([200] * 3, 4)
    assert run.result.stop_reason is StopReason.STOPPER_TRIGGERED
    assert run.result.cost == pytest.approx(provider.cost)
    assert provider.cost <= policy.get("max_cost", 1)
    assert provider.tokens <= policy.get("max_tokens", 10_000)


def test_a_reply_that_stopped_far_short_of_our_cap_is_not_blamed_on_it(client, provider):
    short = Reply(extra={"choices": [{"finish_reason": "length"}]})
    provider.script(short)
    with meter(), Supervisor(FAR):
        assert asking(cap=None).post(client, provider.url).status_code == 200


def test_a_cap_of_zero_is_a_cap(client, provider):
    with meter(), Supervisor(FAR):
        asking("messages", cap=0).post(client, provider.url)
    assert [each.body["max_tokens"] for each in provider.requests] == [0]


def test_a_stream_is_whole_at_its_last_event_however_its_connection_ends():
    whole = b'data: {"usage":{"prompt_tokens":3,"completion_tokens":4}}\n\ndata: [DONE]\n\n'

    def events():
        yield whole
        raise httpx2.ReadError("reset")

    def answer(request):
        return httpx2.Response(200, headers={"Content-Type": "text/event-stream"}, content=events())

    client = httpx2.Client(transport=httpx2.MockTransport(answer))
    with meter(), Supervisor(FAR) as run:
        assert asking(stream=True).post(client, "http://localhost").text.endswith("[DONE]\n\n")
    assert run.result.total_tokens == 7
