import json
import logging
import math
import socket
import subprocess
import sys
import threading
import time
import traceback

import anyio
import pytest

from gepa_stoppers import ConfigurationError, Record, StopReason, Supervisor, build_observers
from gepa_stoppers_telemetry import WebhookObserver
from gepa_stoppers_telemetry._outbox import Outbox
from tests.telemetry.helpers import (
    DISCONNECT,
    HANG,
    SECRET,
    evolution,
    loop,
    loop_that_loses_a_call,
)

pytestmark = pytest.mark.anyio


def patient(receiver, **options):
    return WebhookObserver(receiver.url, flush_timeout=4, **options)


async def test_posts_the_start_each_new_best_and_the_end(receiver):
    webhook = {"url": receiver.url, "name": "router", "flush_timeout": 4}
    await loop({"webhook": webhook}, (0.2, 0.1, 0.5, 0.9), {"score_threshold": 0.5})

    assert [event["text"] for event in receiver.events] == [
        "router started.",
        "router improved at iteration 1. Best score: 0.2.",
        "router improved at iteration 3. Best score: 0.5.",
        "router ended (score_threshold). Best score: 0.5.",
    ]
    assert [event["sequence"] for event in receiver.events] == [1, 2, 3, 4]
    start, _, best, end = receiver.events
    assert (start["totals"]["best_score"], start["totals"]["cost"]) == (None, None)
    assert (best["iteration"]["number"], best["iteration"]["score"]) == (3, 0.5)
    assert end["totals"].pop("elapsed_seconds") > 0
    assert end["totals"] == {
        "best_score": 0.5,
        "iterations": 3,
        "evaluations": 3,
        "tokens": 30,
        "cost": 0.75,
    }
    assert end["stop"]["reason"] == "stopper_triggered"
    assert end["stop"]["stopped_by"] == ["score_threshold"]
    assert receiver.requests[0].headers["Content-Type"] == "application/json"


async def test_posts_only_the_chosen_events(receiver):
    await loop(patient(receiver, events=["iteration"]))
    assert receiver.names == ["iteration"] * 3


def test_serves_a_synchronous_loop_with_its_own_records(receiver):
    with Supervisor(observers=patient(receiver, events=["iteration", "end"])) as run:
        run.record(Record(iteration_number=1))
        run.record(Record(iteration_number=2, score=math.nan))
    assert receiver.names == ["iteration", "iteration", "end"]
    assert [event["iteration"]["score"] for event in receiver.events[:2]] == [None, None]


async def test_a_resumed_evolution_says_so_and_sends_no_text(receiver, tmp_path):
    webhook = patient(receiver)
    await evolution(webhook, max_iterations=1, run_dir=tmp_path)
    await evolution(webhook, max_iterations=2, run_dir=tmp_path)

    assert receiver.names == ["start", "new_best", "end"] * 2
    first, second = receiver.events[0], receiver.events[3]
    assert second["text"] == "The evolution resumed. Best score: 0.15."
    assert second["sequence"] == 1
    assert second["run"]["id"] != first["run"]["id"]
    assert SECRET not in json.dumps(receiver.events)


async def test_a_failure_is_posted_without_its_text(receiver):
    with pytest.raises(RuntimeError):
        async with Supervisor(observers=patient(receiver, events=["end"])):
            raise RuntimeError(f"bad key {SECRET}")
    assert receiver.events[0]["stop"]["reason"] == "error"
    assert SECRET not in json.dumps(receiver.events)


async def test_one_object_serves_two_runs_at_once(receiver):
    webhook = patient(receiver, events=["new_best", "end"])
    async with Supervisor(observers=webhook, labels={"tenant": "acme"}) as run:
        await loop(webhook, [0.5])
        await run.record(score=1)
    seen = [(each["sequence"], each["totals"]["best_score"]) for each in receiver.events]
    assert seen == [(1, 0.5), (2, 0.5), (1, 1), (2, 1)]
    assert receiver.events[-1]["run"]["labels"] == {"tenant": "acme"}


@pytest.mark.parametrize("trouble", [408, 503, DISCONNECT, HANG])
def test_a_transient_failure_is_tried_again(receiver, caplog, trouble):
    receiver.answer_in_turn(trouble)
    anyio.run(loop, patient(receiver, events=["end"], timeout=1))
    assert receiver.events == [receiver.events[0]] * 2
    assert not caplog.messages


@pytest.mark.parametrize(("status", "tries"), [(500, 3), (404, 1), (302, 1), (307, 1)])
def test_tries_are_bounded_and_redirects_are_not_followed(receiver, caplog, status, tries):
    receiver.answer = lambda event: (status, {"Location": "/elsewhere"})
    anyio.run(loop, patient(receiver, events=["end"], retries=2))
    assert [request.path for request in receiver.requests] == [f"/hooks/{SECRET}"] * tries
    assert caplog.messages == [f"webhook: 1 of 1 events were lost (HTTP {status})"]


def test_retry_after_is_respected(receiver):
    receiver.answer_in_turn((429, {"Retry-After": "20"}))
    anyio.run(loop, WebhookObserver(receiver.url, events=["end"], flush_timeout=1))
    assert len(receiver.events) == 1


@pytest.mark.parametrize("format", ["google_chat", "json"])
def test_an_endpoint_that_throttles_gets_the_end_in_its_next_turn(receiver, format):
    receiver.answer_in_turn(429, 204, (429, {"Retry-After": "30"}))
    anyio.run(loop, WebhookObserver(receiver.url, format=format, retries=1), [0.5])
    lines = receiver.events[1]["text"].splitlines()
    news = [line.split()[2] for line in lines]
    assert news == (["ended"] if format == "json" else ["started.", "improved", "ended"])


async def test_a_lost_event_is_reported_once_while_the_run_goes_on(receiver, caplog):
    receiver.answer = lambda event: 404
    async with Supervisor(observers=patient(receiver, events=["iteration"])) as run:
        for _ in range(3):
            await run.record(score=0)
        while len(receiver.events) < 3:  # noqa: ASYNC110
            await anyio.sleep(0.01)
        assert caplog.messages == ["webhook: dropped an event (HTTP 404). The run goes on."]


def test_an_end_that_is_lost_at_once_does_not_say_that_the_run_goes_on(
    receiver, caplog, monkeypatch
):
    put = Outbox.put

    def put_and_let_the_sender_finish(outbox, event):
        delivery = put(outbox, event)
        delivery.result()
        return delivery

    monkeypatch.setattr(Outbox, "put", put_and_let_the_sender_finish)
    receiver.answer = lambda event: 404
    anyio.run(loop, patient(receiver, events=["end"]))
    assert caplog.messages == ["webhook: 1 of 1 events were lost (HTTP 404)"]


async def test_a_dead_endpoint_does_not_end_the_run(caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        result = await loop(WebhookObserver(url, retries=0))
    assert (result.stop_reason, result.total_iterations) == (StopReason.COMPLETED, 3)
    assert caplog.messages[-1] == "webhook: 4 of 4 events were lost (ConnectionRefusedError)"


def test_a_proxy_that_cannot_be_used_is_named_by_its_error(receiver, caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "nothing.invalid")
    monkeypatch.setenv("http_proxy", f"socks5://127.0.0.1:{receiver.server_port}")
    anyio.run(loop, WebhookObserver(receiver.url, events=["end"], retries=0))
    assert caplog.messages == ["webhook: 1 of 1 events were lost (URLError)"]


def test_the_end_overtakes_a_request_that_hangs(receiver, caplog):
    receiver.answer = lambda event: HANG if event["event"] == "start" else 204
    result = anyio.run(loop, WebhookObserver(receiver.url, timeout="1h"))
    assert result.total_iterations == 3
    assert receiver.names == ["start", "end"]
    assert caplog.messages == ["webhook: 3 of 4 events were lost (the endpoint was too slow)"]


def test_a_backlog_that_was_overtaken_is_still_delivered(receiver):
    def hold_all_until_the_end(event):
        if event["event"] == "end":
            receiver.released.set()
        receiver.released.wait()
        return 204

    receiver.answer = hold_all_until_the_end
    anyio.run(loop, WebhookObserver(receiver.url, timeout="1h"))
    assert [event["sequence"] for event in receiver.events] == [1, 4, 2, 3]


async def test_a_full_queue_drops_its_oldest_events(receiver, monkeypatch):
    monkeypatch.setattr("gepa_stoppers_telemetry._outbox._CAPACITY", 5)
    arrived = threading.Event()

    def hold_the_first(event):
        arrived.set()
        receiver.released.wait()
        return 204

    receiver.answer = hold_the_first
    async with Supervisor(observers=patient(receiver, events=["start", "iteration"])) as run:
        await run.call(arrived.wait)
        for _ in range(20):
            await run.record(score=0)
        receiver.released.set()
    assert [event["totals"]["iterations"] for event in receiver.events] == [0, 16, 17, 18, 19, 20]


def test_nothing_is_left_running_once_the_run_has_ended(receiver):
    receiver.answer = lambda event: (503, {"Retry-After": "30"})
    before = set(threading.enumerate())
    anyio.run(loop, WebhookObserver(receiver.url, flush_timeout=0.2))
    deadline = time.monotonic() + 20
    while any(each.name == "gepa-webhook" for each in set(threading.enumerate()) - before):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert "new_best" not in receiver.names


def test_an_endpoint_that_hangs_does_not_keep_the_process_alive(receiver):
    receiver.answer = lambda event: HANG
    script = (
        "import sys, time, gepa_stoppers\n"
        "webhook = {'url': sys.argv[1], 'timeout': '1h'}\n"
        "with gepa_stoppers.Supervisor({'timeout': 0.1}, observers={'webhook': webhook}) as run:\n"
        "    run.call(time.sleep, 3600)\n"
        "print(run.stopped_by[0].name)"
    )
    command = [sys.executable, "-c", script, receiver.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert done.stdout == "timeout\n"
    assert receiver.names == ["start", "end"]


def test_the_url_and_headers_may_come_from_the_environment(receiver, monkeypatch):
    monkeypatch.setenv("HOOK", receiver.url)
    monkeypatch.setenv("TOKEN", f"{SECRET}\n")
    anyio.run(loop, WebhookObserver("${HOOK}", headers={"Authorization": "Bearer ${TOKEN}"}))
    assert receiver.requests[0].headers["Authorization"] == f"Bearer {SECRET}"


@pytest.mark.parametrize("answer", [204, 401, DISCONNECT])
def test_secrets_reach_no_log_or_journal(receiver, caplog, capfd, tmp_path, answer):
    caplog.set_level(logging.DEBUG)
    receiver.answer = lambda event: answer
    webhook = {"url": f"{receiver.url}?key=sesame", "headers": {"X-Key": "sesame"}, "retries": 0}
    anyio.run(lambda: evolution({"webhook": webhook}, max_iterations=1, run_dir=tmp_path))

    assert receiver.requests[0].headers["X-Key"] == "sesame"
    written = caplog.text + "".join(capfd.readouterr()) + (tmp_path / "journal.jsonl").read_text()
    assert "sesame" not in written
    assert "127.0.0.1" not in written


URL = f"http://127.0.0.1/{SECRET}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (True, "url: is required"),
        (f"127.0.0.1/{SECRET}", "should be an http"),
        (f"file:///{SECRET}", "should be an http"),
        (f"http://127.0.0.1:{SECRET}/", "should be an http"),
        (f"http://[{SECRET}]/", "should be an http"),
        (f"{URL} x", "no spaces"),
        (f"{URL}/é", "url: should be one line of ASCII"),
        (f"http://me:{SECRET}@127.0.0.1/", "Authorization header"),
        ("${NO_SUCH_HOOK}", "NO_SUCH_HOOK is not set"),
        ({"url": [URL]}, "url: should be a valid string"),
        ({"url": URL, "headers": {"X-Key": f"{SECRET}\nX: y"}}, "headers.X-Key: should be one"),
        ({"url": URL, "headers": {f"X-Key: {SECRET}": ""}}, "headers: a name"),
        ({"url": URL, "headers": f"X-Key: {SECRET}"}, "headers: should be"),
        ({"url": URL, "events": ["finish"]}, "'new_best' or 'end'"),
        ({"url": URL, "events": []}, "events: .* at least 1"),
        ({"url": URL, "retries": 11}, "retries: should be less"),
        ({"url": URL, "retries": True}, "retries: should be a number"),
        ({"url": URL, "flush_timeout": "1m"}, "flush_timeout: should be less"),
    ],
)
def test_bad_options_are_refused_without_being_quoted(options, message):
    with pytest.raises(ConfigurationError, match=message) as caught:
        build_observers({"webhook": options})
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_estimated_and_reserved_money_are_named_when_there_is_some(receiver):
    observer = WebhookObserver(receiver.url, events=["start", "iteration", "end"], flush_timeout=4)
    anyio.run(loop_that_loses_a_call, observer)
    assert [
        {name: value for name, value in event["totals"].items() if "cost" in name}
        for event in receiver.events
    ] == [
        {"cost": None},
        {"cost": 0.75, "estimated_cost": 0.25, "reserved_cost": 2},
        {"cost": 0.75, "estimated_cost": 0.25},
    ]


@pytest.mark.parametrize("by_name", [True, False])
def test_variables_are_read_once(receiver, monkeypatch, by_name):
    monkeypatch.setenv("HOOK", receiver.url)
    monkeypatch.setenv("TOKEN", "a${HOOK}")
    headers = {"X-Template": "$${UNSET}", "X-Token": "${TOKEN}"}
    options = {"url": "${HOOK}", "headers": headers, "events": ["end"], "flush_timeout": 4}
    anyio.run(loop, {"webhook": options} if by_name else WebhookObserver(**options))
    [request] = receiver.requests
    assert [request.headers[name] for name in headers] == ["${UNSET}", "a${HOOK}"]
