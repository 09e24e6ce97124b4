"""What `--run-dir` keeps."""

import http.client
import itertools
import json
import subprocess
import sys
import threading
from contextlib import closing
from urllib.parse import urlsplit

import httpx2
import pytest

from gepa_stoppers import read_run
from tests.meter.provider import Reply

KEPT = ("--stop", "max_cost=100", "--run-dir", "run")


@pytest.fixture(autouse=True)
def _numbered_replies(provider):
    numbers = itertools.count()
    provider.respond = lambda request: Reply(f"answer{next(numbers)}")


def test_a_rerun_gets_each_asking_its_own_reply_free_in_any_order(session, provider, tmp_path):
    first = session(*KEPT)
    same = [first.ask(prompt_cache_key="a").text for _ in range(2)]
    streamed = first.ask("messages", stream=True).text
    first.end()
    assert len(set(same)) == 2

    second = session(*KEPT, "--stop", "max_evaluations=4")
    assert second.ask("messages", stream=True).text == streamed
    assert [second.ask(prompt_cache_key="b").text for _ in range(2)] == same
    assert provider.billed_calls == 3
    assert "answer3" in second.ask().text
    stderr = second.end()[1]
    assert "Every answer was an old one" not in stderr
    assert "3 answers from earlier" in stderr
    result = read_run(tmp_path / "run").result
    assert (result.total_evaluations, result.total_iterations) == (4, 4)
    assert result.cost == pytest.approx(provider.cost)


def test_kept_replies_are_given_even_when_the_budget_is_used_up(session, provider):
    flags = ("--stop", "max_evaluations=1", "--run-dir", "run")
    answers = []
    for _ in range(2):
        answers.append((command := session(*flags)).ask().text)
        with pytest.raises(httpx2.TransportError):
            command.ask()
        assert command.wait()[0] == 124
    assert (len(set(answers)), provider.billed_calls) == (1, 1)


def test_only_whole_successful_replies_are_kept_or_shift_the_match(session, provider):
    long = "word " * 30
    provider.script(Reply(status=500), Reply(long, fault="cut"), Reply(long), Reply("good"))
    first = session(*KEPT, "--max-output-tokens", 20)
    assert first.ask(stream=True, cap=None).status_code == 500
    with pytest.raises(httpx2.TransportError):
        first.ask(stream=True, cap=None)
    assert "--max-output-tokens" in first.ask(stream=True, cap=None).text
    good = first.ask(stream=True, cap=None).text
    first.end()
    assert session(*KEPT).ask(stream=True, cap=None).text == good
    assert len(provider.requests) == 4


@pytest.fixture
def give_up_once_sent(provider, until):
    """A client that left any sooner would have its call cancelled, and never sent."""

    def give_up(request, url):
        address = urlsplit(url + request.path)
        with closing(http.client.HTTPConnection(address.netloc)) as connection:
            headers = request.headers | {"Content-Type": "application/json"}
            connection.request("POST", address.path, json.dumps(request.body), headers)
            until(lambda: provider.requests)

    return give_up


def test_a_reply_whose_client_gave_up_serves_its_retry(session, provider, give_up_once_sent):
    provider.script(Reply("slow", gate=(gate := threading.Event())), Reply("other"))
    request, url = (command := session(*KEPT)).request()
    give_up_once_sent(request, url)
    threading.Timer(0.2, gate.set).start()
    assert "slow" in command.ask().text
    assert "other" in command.ask().text


def test_a_call_that_hangs_does_not_hold_up_every_retry(session, provider, give_up_once_sent):
    provider.script(Reply(fault="hang"), Reply("other"))
    request, url = (command := session(*KEPT)).request()
    give_up_once_sent(request, url)
    with httpx2.Client(timeout=0.5) as impatient, pytest.raises(httpx2.ReadTimeout):
        request.post(impatient, url)
    assert "other" in command.ask().text


def test_no_reuse_keeps_only_the_budget(session, tmp_path):
    for number in range(2):
        command = session(*KEPT, "--no-reuse")
        assert f"answer{number}" in command.ask().text
        command.end()
        assert f"answer{number}" not in (tmp_path / "run" / "journal.jsonl").read_text()
    assert read_run(tmp_path / "run").result.total_evaluations == 2


def test_the_other_commands_work_on_its_folder(session, tmp_path):
    def run(*words):
        command = [sys.executable, "-m", "gepa_stoppers_cli", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    command = session(*KEPT)
    for _ in range(3):
        command.ask()
    assert "running" in run("status", "run")
    run("stop", "run")
    status, stderr = command.wait()
    assert (status, "stop_request" in stderr, "raise the limit" in stderr) == (124, True, False)
    assert "1 of 3 iterations" in run("replay", "run", "--stop", "max_evaluations=1")
    assert "stop_request" in (tmp_path / run("report", "run").strip()).read_text()


def test_a_client_that_leaves_a_stream_at_its_answers_end_gets_a_new_one_next(
    session, client, provider
):
    numbers = itertools.count()
    provider.respond = lambda request: Reply(f"answer{next(numbers)}", chunk_delay=0.05)
    request, url = session(*KEPT).request(stream=True)
    for number in range(3):
        with request.stream(client, url) as response:
            lines = itertools.takewhile(lambda line: '"stop"' not in line, response.iter_lines())
            assert f"answer{number}" in "".join(lines)


def test_a_rerun_carries_on_a_chain_of_responses(session):
    for turns in (1, 2):
        command, earlier = session("--stop", "max_tokens=2000", "--run-dir", "run"), {}
        for _ in range(turns):
            earlier = {"previous_response_id": command.ask("responses", **earlier).json()["id"]}
        assert command.end()[0] == 0


def test_the_match_ignores_the_order_of_keys_and_what_names_a_session(session, client, provider):
    def ask_in_each_format(name, order):
        command, answers = session(*KEPT), []
        step = [
            {"role": "model", "parts": [{"functionCall": {"id": name, "name": "read"}}]},
            {"role": "user", "parts": [{"functionResponse": {"id": name, "name": "read"}}]},
        ]
        for format, fields in {
            "chat": {"user": name, "prompt_cache_key": name},
            "responses": {"client_metadata": {"session": name}},
            "messages": {"metadata": {"user_id": name}},
            "gemini": {"labels": {"session": name}, "contents": step},
        }.items():
            request, url = command.request(format, **fields)
            body = dict(order(request.body.items()))
            answers.append(request._replace(body=body).post(client, url).text)
        return answers, command.end()[1]

    first, _ = ask_in_each_format("first", list)
    second, stderr = ask_in_each_format("second", reversed)
    assert (second, provider.billed_calls) == (first, 4)
    assert "Every answer was an old one" in stderr


def test_a_reply_is_kept_whichever_way_its_request_came(session, online, internet):
    first = session(*KEPT)
    by_base_url = first.ask().text
    first.end()
    assert session(*KEPT).ask_host().text == by_base_url
    assert internet.provider.billed_calls == 1


def test_another_command_in_the_folder_shares_the_budget_and_reuses_nothing(session, tmp_path):
    first = session(*KEPT)
    first.ask()
    first.end()
    second = session(*KEPT, inside=["env"])
    assert "answer1" in second.ask("messages").text
    status, stderr = second.end()
    assert (status, "completed" in stderr) == (0, False)
    assert "nothing: these were new requests, and not the 1 kept" in stderr
    assert read_run(tmp_path / "run").result.total_evaluations == 2


def test_a_failed_command_is_offered_forget_which_asks_again_for_the_last_replies(session):
    first = session(*KEPT, inside=["sh", "-c", '"$@"; exit 3', "sh"])
    assert "answer2" in [first.ask().text for _ in range(3)][-1]
    status, stderr = first.end()
    assert (status, "--forget 1" in stderr) == (3, True)
    for flags in (("--forget", 2), ()):
        command = session(*KEPT, *flags)
        answers = [command.ask().json()["choices"][0]["message"]["content"] for _ in range(3)]
        assert answers == ["answer0", "answer3", "answer4"]
        assert "--forget" not in command.end()[1]


def test_addresses_and_placeholders_are_the_same_next_time_unless_they_are_in_use(session):
    def seen_by(command):
        return [command.environment[f"OPENAI_{name}"] for name in ("BASE_URL", "API_KEY")]

    first, beside_it = session(), session()
    assert seen_by(beside_it)[0] != seen_by(first)[0]
    assert [each.ask().status_code for each in (first, beside_it)] == [200, 200]
    first.end()
    assert seen_by(later := session()) == seen_by(first)
    assert later.environment["HTTPS_PROXY"] != first.environment["HTTPS_PROXY"]
