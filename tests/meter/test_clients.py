"""What each HTTP library does for its caller, it still does under the meter."""

import asyncio
import contextlib
import itertools
import threading

import aiohttp
import httpx2
import pytest
import requests
from requests.adapters import HTTPAdapter, Retry

from gepa_stoppers_meter import meter
from tests.meter.asking import asking
from tests.meter.provider import Reply


def retrying(**options):
    session = requests.Session()
    session.trust_env = False
    retry = Retry(total=2, status_forcelist=[503], allowed_methods=["POST"], **options)
    session.mount("http://", HTTPAdapter(max_retries=retry))
    return session


def test_each_try_of_an_adapter_that_retries_is_reserved_and_counted(provider):
    replies = itertools.cycle([Reply("word " * 500, fault="drop"), Reply("word " * 500)])
    provider.respond = lambda request: next(replies)
    with retrying() as session, meter({"max_cost": 0.002}) as metered:
        while True:
            assert asking(cap=500).post(session, provider.url).status_code == 200
    assert 0.0015 < provider.cost <= metered.result.cost <= 0.002


@pytest.mark.parametrize(
    ("replies", "options"),
    [
        ([Reply(status=503, headers={"retry-after": 0}), Reply()], {}),
        ([Reply(status=503)], {}),
        ([Reply(status=503)], {"raise_on_status": False}),
        ([Reply(status=500)], {}),
        ([Reply(fault="drop")], {}),
        ([Reply(fault="drop")], {"read": False}),
        ([Reply(fault="hang")], {}),
    ],
)
def test_an_adapter_retries_as_often_and_ends_as_it_would_have(provider, replies, options):
    def ending(block):
        provider.script(*replies)
        provider.requests.clear()
        request, timeout = asking(), (30, 0.3 if replies[0].fault == "hang" else 30)
        sending = {"json": request.body, "headers": request.headers, "timeout": timeout}
        with retrying(**options) as session, block:
            try:
                outcome = session.post(provider.url + request.path, **sending).status_code
            except requests.RequestException as error:
                outcome = type(error)
        return outcome, len(provider.settled_requests())

    assert ending(meter({"max_cost": 1})) == ending(contextlib.nullcontext())


def test_a_session_gets_its_cookies(provider):
    provider.script(
        Reply(headers={"Set-Cookie": "server=7; Expires=Fri, 01 Jan 2100 00:00:00 GMT"})
    )
    with retrying() as session, meter({"max_cost": 1}):
        asking().post(session, provider.url)
    assert session.cookies.get_dict() == {"server": "7"}


def test_aiohttps_timeout_in_a_stream_is_an_error_and_does_not_cancel_the_caller(provider):
    provider.script(Reply("one two", gate=(gate := threading.Event())))
    request = asking(stream=True)

    async def read():
        session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=1))
        async with session, meter({"max_cost": 1}):
            with pytest.raises(TimeoutError):
                async with request.post(session, provider.url) as response:
                    await response.read()
            gate.set()
        return asyncio.current_task().cancelling()

    assert asyncio.run(read()) == 0


def test_a_stream_that_is_left_at_its_finish_reason_has_been_charged_and_kept(provider, tmp_path):
    provider.script(Reply("one two", chunk_delay=0.02))

    async def read():
        async with httpx2.AsyncClient(trust_env=False) as client:  # noqa: SIM117
            async with asking(stream=True).stream(client, provider.url) as response:
                async for line in response.aiter_lines():
                    if '"stop"' in line:
                        return

    for _ in range(2):
        with meter({"max_cost": 1}, run_dir=tmp_path) as metered:
            asyncio.run(read())
    assert (provider.billed_calls, metered.result.cost) == (1, pytest.approx(provider.cost))


def test_samples_that_are_each_closed_halfway_are_all_different(client, provider, tmp_path):
    numbers = itertools.count()
    provider.respond = lambda _: Reply(f"vote{next(numbers)} and so on", chunk_delay=0.02)
    votes = []
    with meter({"max_cost": 1}, run_dir=tmp_path):
        for _ in range(3):
            with asking(stream=True).stream(client, provider.url) as response:
                votes.append(next(line for line in response.iter_lines() if "vote" in line))
    assert [f"vote{number}" in line for number, line in enumerate(votes)] == [True] * 3


def test_a_key_in_the_url_of_an_error_reaches_no_result_or_journal(provider, tmp_path):
    url = f"{provider.url}{asking('gemini').path}?alt=json&key=a-made-up-key"
    with pytest.raises(requests.HTTPError), meter({"max_cost": 1}, run_dir=tmp_path) as metered:
        retrying().post(url, json=asking("gemini").body).raise_for_status()
    assert "alt=json&key=" in metered.result.explanation
    assert "made-up" not in metered.result.explanation + (tmp_path / "journal.jsonl").read_text()
