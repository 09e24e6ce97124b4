"""Stops and errors under `meter()`, in the clients that do not send with httpx."""

import asyncio
import os
from contextlib import ExitStack
from unittest import mock

import aiohttp
import dspy
import pytest
from dspy._vendor.lm15.transports import StdlibAsyncTransport, StdlibTransport
from google import genai

from gepa_stoppers import Supervisor
from gepa_stoppers_meter import meter
from tests.meter.provider import Provider, Reply
from tests.meter.real.launching import environment

GEMINI = {"model": "gemini-2.5-flash", "contents": "Hello?", "config": {"max_output_tokens": 50}}


def lm():
    return dspy.LM("openai/gpt-4o-mini", max_tokens=50, cache=False, num_retries=0)


def dspy_blocking():
    lm()("Hello?")


def dspy_async():
    asyncio.run(lm().acall("Hello?"))


def dspy_streamed():
    async def program():
        return dspy.Prediction(answers=await lm().acall("Hello?"))  # Only this ends the stream.

    async def read():
        async for _ in dspy.streamify(program)():
            pass

    asyncio.run(read())


def genai_async():
    async def ask():
        async with genai.Client().aio as client:
            await client.models.generate_content(**GEMINI)

    asyncio.run(ask())


def genai_streamed():
    async def read():
        async with genai.Client().aio as client:
            async for _ in await client.models.generate_content_stream(**GEMINI):
                pass

    asyncio.run(read())


SENDS_WITH = {
    dspy_blocking: (StdlibTransport, "stream"),
    dspy_async: (StdlibAsyncTransport, "_do_stream"),
    dspy_streamed: (StdlibAsyncTransport, "_do_stream"),
    genai_async: (aiohttp.ClientSession, "_request"),
    genai_streamed: (aiohttp.ClientSession, "_request"),
}


@pytest.fixture
def provider():
    with Provider() as provider, mock.patch.dict(os.environ, environment(provider), clear=True):
        yield provider


@pytest.fixture(scope="module")
def spies():
    """Set once: the meter's patches lie over them, and stay while an abandoned call is alive."""
    with ExitStack() as stack:
        yield {
            place: stack.enter_context(
                mock.patch.object(*place, autospec=True, side_effect=getattr(*place))
            )
            for place in set(SENDS_WITH.values())
        }


@pytest.fixture(params=SENDS_WITH)
def ask(request, spies):
    """Fails if a release of the client has moved to a transport that is not the one meant."""
    (spy := spies[SENDS_WITH[request.param]]).reset_mock()
    yield request.param
    assert spy.called


def test_a_stop_abandons_a_hung_call_and_counts_an_estimate(ask, provider, tmp_path):
    def hang(request):
        (tmp_path / "stop").touch()
        return Reply("word " * 20, fault="hang")

    provider.respond = hang
    policy = {"max_cost": 1, "file": {"path": tmp_path / "stop", "grace": 0.2}}
    with meter(), Supervisor(policy) as run:
        ask()
        pytest.fail("the call returned")
    assert [cause.name for cause in run.result.stopped_by] == ["file"]
    assert provider.billed_calls == 1
    assert run.result.cost == run.result.estimated_cost > provider.cost


def failure_of(ask):
    """All that a program could go by."""
    with pytest.raises(Exception) as raised:  # noqa: PT011 - each client has its own.
        ask()
    error = raised.value
    while isinstance(error, ExceptionGroup):
        [error] = error.exceptions
    assert "Not today" in str(error)
    headers = getattr(getattr(error, "response", None), "headers", {})
    return type(error), str(error), getattr(error, "retry_after", headers.get("Retry-After"))


@pytest.mark.parametrize("status", [400, 429])
def test_an_error_is_the_same_as_without_the_meter_and_is_free(ask, status, provider):
    provider.script(Reply(status=status, error="Not today.", headers={"Retry-After": "7"}))
    expected, sent = failure_of(ask), len(provider.requests)
    with meter(), Supervisor({"max_cost": 1}) as run:
        assert failure_of(ask) == expected
        assert len(provider.requests) == 2 * sent
        provider.script(Reply())  # A meter that saw no call would also charge nothing for errors.
        ask()
    assert status != 429 or float(expected[-1]) == 7
    assert run.result.cost == pytest.approx(provider.cost)
    assert provider.billed_calls == 1
