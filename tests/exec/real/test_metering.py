"""`exec` is one way in to the meter: the same calls, records, options and room."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx2
import openai
import pytest
from google import genai
from google.oauth2.credentials import Credentials

from gepa_stoppers import read_run
from gepa_stoppers_meter import meter
from tests.meter.asking import FORMATS, asking
from tests.meter.awkward import AWKWARD
from tests.meter.provider import KEY, Reply

KEPT = ("--stop", "max_cost=100", "--run-dir", "run")
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def recorded(tmp_path):
    return lambda folder="run": read_run(tmp_path / folder)


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_reply_has_the_record_and_the_bill_that_meter_gives_it(
    session, client, provider, recorded, tmp_path, name
):
    row = AWKWARD[name]
    provider.script(row.reply)
    ways = [True] if row.must_stream else [False, True]
    command = session(*KEPT)
    for stream in ways:
        with contextlib.suppress(httpx2.RemoteProtocolError):
            command.ask(stream=stream)
    status, stderr = command.end()
    with meter({"max_cost": 100}, run_dir=tmp_path / "in-process"):
        for stream in ways:
            with contextlib.suppress(httpx2.RemoteProtocolError):
                asking(stream=stream).post(client, provider.url)

    ours, theirs = recorded(), recorded("in-process")
    assert (status, len(ours.calls)) == (0, len(ways))
    for record, same in zip(ours.calls, theirs.calls, strict=True):
        row.check(record)
        assert record == replace(same, at=record.at, seconds=record.seconds)
    for total in ("cost", "estimated_cost", "total_tokens", "total_evaluations"):
        assert getattr(ours.result, total) == getattr(theirs.result, total)
    assert ours.result.cost == pytest.approx(sum(each.cost for each in ours.calls))
    assert ("estimated" in stderr) == row.expected["estimated"]


def test_labels_are_on_every_record(session, recorded):
    command = session(*KEPT, "--label", "team=search", "--label", "query=a=b")
    command.ask()
    command.ask(model="unpriced")
    command.end()
    labels = {"team": "search", "query": "a=b"}
    found = [(each.outcome, each.labels) for each in recorded().calls]
    assert found == [("answered", labels), ("refused", labels)]


@pytest.mark.parametrize(
    ("flags", "usd", "cap"),
    [((), 2, 77), (("--prices", "mine=5,5", "--max-output-tokens", 33), 5, 33)],
)
def test_a_policy_file_gives_the_meters_options_and_a_flag_wins(
    session, provider, recorded, tmp_path, flags, usd, cap
):
    options = "max_output_tokens = 77\nprices.mine = { input = 2, output = 2 }"
    (tmp_path / "policy.toml").write_text(f"[stop]\nmax_cost = 100\n[meter]\n{options}")
    command = session("--policy", "policy.toml", "--run-dir", "run", *flags)
    assert command.ask(model="mine", cap=None).status_code == 200
    command.end()
    assert provider.requests[0].body["max_tokens"] == cap
    assert recorded().result.cost == pytest.approx(provider.tokens * usd / 1e6)


def test_under_a_distant_limit_requests_arrive_byte_for_byte(session, client, provider):
    command = session(*KEPT)
    for format in FORMATS:
        for stream in (False, True):
            for cap in (30_000,) if format == "messages" else (30_000, None):
                request, url = command.request(format, stream=stream, cap=cap, user="é")
                # No serializer would write these bytes again by chance.
                sent = json.dumps(request.body, indent=3, ensure_ascii=False).encode() + b"\n"
                reply = client.post(url + request.path, headers=request.headers, content=sent)
                assert reply.status_code == 200
                received = provider.requests[-1]
                if format == "chat" and stream:
                    asks_for_usage = {"stream_options": {"include_usage": True}}
                    assert received.body == request.body | asks_for_usage
                else:
                    assert received.raw == sent
    assert len(provider.requests) == 14


def test_a_stream_that_is_held_back_gets_keep_alives_and_then_all_of_its_reply(
    session, client, provider, until
):
    provider.script(Reply("one two three", gate=(gate := threading.Event())))
    command = session("--stop", "max_tokens=16000")
    request, url = command.request(stream=True, cap=9000)
    with ThreadPoolExecutor() as pool:
        other = pool.submit(command.ask)
        until(lambda: provider.requests)
        try:
            with request.stream(client, url) as response:
                chunks = response.iter_bytes()
                assert next(chunks) == b": keep-alive\n\n"
                gate.set()
                events = b"".join(chunks).replace(b": keep-alive\n\n", b"")
        finally:
            gate.set()
    assert other.result().status_code == 200
    assert provider.requests[1].body["max_tokens"] < 9000
    assert events == asking(stream=True).post(client, provider.url).content


def test_azures_endpoint_is_routed(session, provider, environment, recorded):
    environment |= {"AZURE_OPENAI_ENDPOINT": provider.url + "/", "AZURE_OPENAI_API_KEY": KEY}
    provider.deployments["prod"] = "gpt-4o-mini-2024-07-18"
    command = session("--stop", "max_tokens=100000", "--run-dir", "run")
    endpoint, key = (command.environment[f"AZURE_OPENAI_{it}"] for it in ("ENDPOINT", "API_KEY"))
    assert key != KEY
    with openai.AzureOpenAI(azure_endpoint=endpoint, api_key=key, api_version="2024-10-21") as sdk:
        reply = sdk.chat.completions.create(model="prod", messages=HI, max_tokens=50)
    assert reply.choices[0].message.content == "Hello there."
    assert "do not pass the meter" not in command.end()[1]
    [request], [record] = provider.requests, recorded().calls
    assert request.path == "/openai/deployments/prod/chat/completions?api-version=2024-10-21"
    assert (record.provider, record.model) == ("azure", "gpt-4o-mini-2024-07-18")
    assert record.cost == pytest.approx(provider.cost)


def test_vertexs_base_url_is_routed(session, provider, environment, recorded, monkeypatch):
    environment["GOOGLE_VERTEX_BASE_URL"] = provider.url
    command = session(*KEPT)
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", command.environment["GOOGLE_VERTEX_BASE_URL"])
    account = {"project": "project", "location": "global", "credentials": Credentials(KEY)}
    with genai.Client(vertexai=True, **account) as sdk:
        reply = sdk.models.generate_content(model="gemini-2.5-flash", contents="Hi")
    assert reply.text == "Hello there."
    command.end()
    [record] = recorded().calls
    assert (record.provider, record.cost) == ("vertex", pytest.approx(provider.cost))


def test_vertex_gets_the_real_api_key(session, client, provider, environment):
    environment |= {"GOOGLE_VERTEX_BASE_URL": provider.url, "GOOGLE_API_KEY": KEY}
    request, _ = (command := session(*KEPT)).request("gemini")
    request = request._replace(path=request.path.replace("/v1beta/", "/v1/publishers/google/"))
    assert request.post(client, command.environment["GOOGLE_VERTEX_BASE_URL"]).status_code == 200
