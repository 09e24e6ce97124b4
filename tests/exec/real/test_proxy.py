"""What the command's calls meet."""

import gzip
import http.client
import json
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx2
import pytest

from gepa_stoppers import read_run
from tests.meter.asking import FORMATS, asking
from tests.meter.provider import KEY, Provider, Reply

FAR = ("--stop", "max_cost=100")
GZIP = {"Content-Encoding": "gzip"}
GRACEFUL = """
import os, signal, sys, urllib.request
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("Bye")))
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(url, b'{"model": "gpt-4o-mini", "messages": []}')
"""


def test_replies_errors_and_streams_are_as_without_it(session, client, provider):
    command = session(*FAR)
    for reply in (Reply("é one two", gzip=True), Reply(status=429, headers={"Retry-After": "7"})):
        provider.script(reply)
        for format in FORMATS:
            for stream in (False, True):
                plain = asking(format, stream=stream).post(client, provider.url)
                proxied = command.ask(format, stream=stream)
                assert (proxied.status_code, proxied.content) == (plain.status_code, plain.content)
                for name in ("Retry-After", "Content-Type"):
                    assert proxied.headers.get(name) == plain.headers.get(name)

    provider.script(Reply("one two three", gate=(gate := threading.Event())))
    request, url = command.request(stream=True)
    with request.stream(client, url) as response:
        chunks = response.iter_bytes()
        assert b"three" not in next(chunks)
        gate.set()
        assert b"three" in b"".join(chunks)

    for fault in ("drop", "cut"):
        provider.script(Reply("word " * 9, fault=fault))
        with pytest.raises(httpx2.TransportError):
            command.ask(stream=True)

    provider.script(Reply("word " * 10_000))
    assert command.ask(cap=None).text.count("word") == 10_000
    provider.max_cap = 8192
    provider.script(Reply())
    assert command.ask("responses", cap=None).status_code == 200
    status, stderr = command.end()
    assert status == 0
    assert "claude-sonnet-4-6: 2 calls" in stderr
    assert "Traceback" not in stderr


def test_free_and_compressed_requests_are_forwarded(session, client, provider):
    request, url = (command := session(*FAR)).request()
    assert client.get(url + "/models", headers=request.headers).json()["object"] == "list"
    headers = request.headers | GZIP
    packed = gzip.compress(json.dumps(request.body).encode())
    assert client.post(url + request.path, headers=headers, content=packed).status_code == 200
    counting, url = command.request("messages")
    counted = counting._replace(path="/v1/messages/count_tokens").post(client, url)
    assert counted.json()["input_tokens"] > 0
    assert "Spent         1 call," in command.end()[1]


def test_bad_requests_are_refused_by_name_and_spend_nothing(session, client, provider):
    request, url = (command := session(*FAR)).request()
    chat, headers = url + request.path, request.headers
    refusals = [
        (client.post(chat, headers=headers, content=b" " * (65 << 20)), 413, "64 MiB at most"),
        (client.post(chat, headers=headers, content=b'{"model": '), 400, "not valid JSON"),
        (client.post(url + "/batches", headers=headers, json={}), 400, "/v1/batches"),
        (command.ask(model="mine\x1b[2J"), 400, "--prices"),
        (client.post(chat, headers=headers | GZIP, content=b"plain"), 400, "cannot be decoded"),
    ]
    stderr = command.end()[1]
    for response, status, cause in refusals:
        assert (response.status_code, response.headers["x-should-retry"]) == (status, "false")
        assert cause in response.json()["error"]["message"]
        assert cause in stderr
    assert "--allow-unbounded" in stderr
    assert "\x1b" not in stderr
    assert "Traceback" not in stderr
    assert not provider.requests


def test_prices_and_the_allowance_let_such_calls_through(session, client, provider, tmp_path):
    command = session(*FAR, "--prices", "mine=1,1", "--allow-unbounded", "--run-dir", "run")
    assert command.ask(model="mine").status_code == 200
    mine = provider.tokens / 1e6
    request, url = command.request()
    client.post(url + "/batches", headers=request.headers, json={})
    assert provider.requests[-1].path == "/v1/batches"
    command.end()
    assert read_run(tmp_path / "run").result.cost == pytest.approx(mine)


def test_a_servers_tool_needs_no_flag(session):
    assert session(*FAR).ask("responses", tools=[{"type": "web_search"}]).status_code == 200


def test_a_client_that_goes_round_the_proxy_has_no_key(session, client, provider, environment):
    environment["MY_COPY"] = KEY
    command = session(*FAR)
    assert KEY not in json.dumps(command.environment)
    for format, name in [("chat", "OPENAI"), ("messages", "ANTHROPIC"), ("gemini", "GEMINI")]:
        direct = asking(format, key=command.environment[f"{name}_API_KEY"])
        assert direct.post(client, provider.url).status_code == 401
    assert provider.billed_calls == 0
    assert command.ask(key=KEY).status_code == 200  # One that the command brings is passed on.


def test_a_key_goes_only_to_its_own_provider(session, client, provider, environment):
    with Provider() as other:
        environment |= {"ANTHROPIC_BASE_URL": other.url, "ANTHROPIC_API_KEY": "k" * 20}
        command = session(*FAR)
        assert command.ask("messages").status_code == 401  # It sends OpenAI's stand-in.
        provider.script(Reply(status=307, headers={"Location": other.url + "/v1/responses"}))
        assert command.ask().status_code == 307
    assert [KEY in str(each.headers) for each in other.requests] == [False]


def test_a_caller_without_the_secret_or_for_another_server_is_refused(session, provider):
    request, url = session(*FAR).request(key=KEY)
    address = urlsplit(url)
    secret = address.path.split("/")[1]
    for path, status in [
        ("/openai/chat/completions", 403),
        (f"/{secret[:-1]}/openai/chat/completions", 403),
        (f"{provider.url}/v1/chat/completions", 407),
        (f"/{secret}/other/chat/completions", 404),
        (f"/{secret}/openai/%2e%2e/v1/chat/completions", 404),
    ]:
        connection = http.client.HTTPConnection(address.netloc)
        connection.request("POST", path, json.dumps(request.body), request.headers)
        assert connection.getresponse().status == status
        connection.close()
    assert not provider.requests


def test_no_key_reaches_a_reply_a_file_or_a_message(session, client, provider, tmp_path):
    command = session(*FAR, "--run-dir", "run", "--progress")
    provider.script(Reply(f"Yours is {KEY}"), Reply(status=401, error=KEY, headers={"X-Key": KEY}))
    request, url = command.request("gemini")
    by_query = request._replace(path=f"{request.path}?key={request.headers['x-goog-api-key']}")
    replies = [by_query._replace(headers={}).post(client, url), command.ask()]
    assert [each.status_code for each in replies] == [200, 401]
    stored = [file.read_text() for file in (tmp_path / "run").iterdir()]
    stderr = command.end()[1]
    for text in [stderr, *stored, *(each.text + str(each.headers) for each in replies)]:
        assert KEY not in text
    for text in [stderr, *stored]:
        assert urlsplit(url).path.split("/")[1] not in text
        assert '"Hi"' not in text


def test_each_spelling_of_a_base_url_reaches_the_same_server(
    session, client, provider, environment
):
    environment |= {"GEMINI_API_BASE": provider.url + "/v1beta/", "NO_PROXY": "example.com"}
    command = session(*FAR)
    for format, name, version in [
        ("gemini", "GEMINI_API_BASE", "/v1beta"),
        ("messages", "ANTHROPIC_API_BASE", "/v1"),
    ]:
        request, _ = command.request(format)
        unversioned = request._replace(path=request.path.removeprefix(version))
        assert unversioned.post(client, command.environment[name]).status_code == 200
    assert command.environment["no_proxy"] == "example.com,localhost,127.0.0.1,::1"


def test_a_refused_call_gets_no_answer_and_those_in_flight_get_theirs(session, provider, until):
    provider.script(Reply(gate=(gate := threading.Event())))
    command = session("--stop", "max_evaluations=2")
    with ThreadPoolExecutor() as pool:
        admitted = [pool.submit(command.ask) for _ in range(2)]
        until(lambda: provider.billed_calls == 2)
        refused = pool.submit(command.ask)
        gate.set()
        assert [each.result().status_code for each in admitted] == [200, 200]
        assert isinstance(refused.exception(), httpx2.TransportError)
    status, stderr = command.wait()
    assert (status, provider.billed_calls) == (124, 2)
    assert "max_evaluations" in stderr


def test_a_command_that_hides_a_refusal_and_exits_with_0_still_ends_on_its_limit(
    session, provider, until, is_gone
):
    # The call in flight keeps `exec` from ending the command, which so exits by itself.
    provider.script(Reply(gate=(gate := threading.Event())))
    command = session("--stop", "max_evaluations=1")
    request, url = command.request()
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(command.ask)
            until(lambda: provider.billed_calls)
            with httpx2.Client(timeout=1) as impatient, pytest.raises(httpx2.ReadTimeout):
                request.post(impatient, url)
            assert not is_gone(command.pid)
            ending = pool.submit(command.end)
            until(lambda: is_gone(command.pid))
        finally:
            gate.set()
    status, stderr = ending.result()
    assert (status, provider.billed_calls) == (124, 1)
    assert "max_evaluations" in stderr


def test_a_command_that_exits_with_0_when_it_is_ended_still_ends_on_its_limit(finish, provider):
    done = finish("--stop", "max_tokens=5", "--", sys.executable, "-c", GRACEFUL)
    assert (done.returncode, done.stdout, provider.requests) == (124, "Bye\n", [])
    assert "max_tokens" in done.stderr


def test_a_command_that_needs_exactly_its_budget_ends_by_itself(session):
    command = session("--stop", "max_evaluations=1")
    assert command.ask().status_code == 200
    assert command.end()[0] == 0


def test_a_house_limit_applies(session, provider, environment, house):
    environment["GEPA_STOPPERS_HOUSE"] = str(house("[stop]\nmax_tokens = 400"))
    command = session()
    with pytest.raises(httpx2.TransportError):  # noqa: PT012
        while True:
            command.ask()
    status, stderr = command.wait()
    assert (status, "house:max_tokens" in stderr) == (124, True)
    assert 0 < provider.tokens <= 400


def test_a_reply_ends_only_once_its_call_has_been_recorded(session, tmp_path):
    command = session(*FAR, "--run-dir", "run")
    for number in range(1, 20):
        command.ask(stream=True)
        assert read_run(tmp_path / "run").result.total_iterations == number


def test_with_few_descriptors_callers_wait_their_turn(session, online, internet):
    internet.provider.script(Reply(delay=0.2))
    limit = (resource.RLIMIT_NOFILE, (64, 64))
    command = session(*FAR, "--run-dir", "run", preexec_fn=lambda: resource.setrlimit(*limit))
    with ThreadPoolExecutor(100) as pool, command.client() as client:
        calls = [pool.submit(command.ask) for _ in range(50)]
        calls += [pool.submit(asking().post, client, "https://api.openai.com") for _ in range(50)]
        assert [each.result().status_code for each in calls] == [200] * 100
    status, stderr = command.end()
    assert (status, stderr.split()[0]) == (0, "Ended")
