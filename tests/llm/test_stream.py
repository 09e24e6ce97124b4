import signal

import anyio
import pytest

from gepa_stoppers import StopReason, Supervisor, report_usage
from gepa_stoppers_llm import generate_text, stream_text
from tests.llm.helpers import STORY, Switch, fired
from tests.meter.provider import Reply

pytestmark = pytest.mark.anyio
STALLED = Reply(STORY, fault="hang")


async def test_text_arrives_in_pieces_and_only_when_asked_for(server):
    server.script(Reply("One two three."))
    stream = stream_text(server.model(), "Count.")
    await anyio.sleep(0.05)
    assert not server.bodies

    assert [text async for text in stream.text_stream] == ["One ", "two ", "three."]
    assert (await stream.result()).text == "One two three."


@pytest.mark.parametrize("name", ["timeout", "file", "signal", "max_tokens", "max_cost"])
async def test_a_stopper_cuts_a_stream_and_the_text_is_kept(server, tmp_path, name):
    options, fire = {
        "timeout": ({"seconds": 1}, lambda: None),
        "file": ({"path": tmp_path / "stop"}, (tmp_path / "stop").touch),
        "signal": ({}, lambda: signal.raise_signal(signal.SIGTERM)),
        "max_tokens": ({"n": 9000}, lambda: runs[0].report(tokens=9000)),
        "max_cost": ({"usd": 1}, lambda: runs[0].report(cost=1)),
    }[name]
    runs, heard = [], []

    class Observer:
        def on_run_start(self, run):
            runs.append(run)

    server.script(Reply("Warm."), STALLED, Reply("The end."))
    model = server.model()
    await stream_text(model, "The SDK imports its parts at the first call.").result()
    policy = {name: options | {"grace": 0}}
    stream = stream_text(model, "Go on.", stop_when=policy, observers=Observer())
    async for text in stream:
        heard.append(text)
        if len(heard) == 1:
            fire()
    result = await stream.result()
    await generate_text(model, "And then?", messages=result.messages)

    assert (fired(result), result.steps[0].truncated) == ([name], True)
    assert result.text == "".join(heard) == server.bodies[-1]["messages"][1]["content"]
    assert result.usage.unmeasured_calls == 1


async def test_a_reader_who_breaks_off_cancels_the_run(server):
    server.script(STALLED)
    stream = stream_text(server.model(), "Go on.")

    async for _ in stream:
        break
    result = await stream.result()

    assert (result.stop_reason, result.text[:5]) == (StopReason.CANCELLED, "word0")
    assert result.total_tokens >= server.tokens


async def test_no_tool_runs_for_a_reader_who_has_left(server):
    server.script(Reply("Paying.", [("pay", {})]))
    paid = []

    async with stream_text(server.model(), "Go.", tools={"pay": lambda: paid.append(1)}) as stream:
        kept = aiter(stream)
        await anext(kept)
        await anyio.sleep(0.1)
    result = await stream.result()

    assert (paid, len(server.bodies)) == ([], 1)
    assert result.steps[0].tool_results[0].is_error


async def test_closing_an_unread_stream_sends_nothing(server):
    stream = stream_text(server.model(), "Go on.")

    await stream.aclose()

    assert ((await stream.result()).total_tokens, server.bodies) == (0, [])


async def test_the_readers_own_code_is_not_part_of_the_run(server):
    server.script(STALLED)
    switch = Switch()
    stream = stream_text(server.model(), "Go on.", stop_when=switch)

    async for _ in stream:
        if not switch.on:
            switch.on = True
            report_usage(tokens=10**9)
            await anyio.sleep(0.1)
    result = await stream.result()

    assert fired(result) == ["Switch"]
    assert result.total_tokens < 10**9


async def test_cancelling_the_reader_cancels_the_run(server):
    server.script(STALLED)
    stream = stream_text(server.model(), "Go on.")

    with anyio.CancelScope() as scope:
        async for _ in stream:
            scope.cancel()

    assert scope.cancelled_caught
    assert (await stream.result()).stop_reason == StopReason.CANCELLED


async def test_an_enclosing_budget_covers_a_stream(server):
    async with Supervisor({"max_tokens": 300}) as run:
        while True:
            await stream_text(server.model(), "Hi.", max_output_tokens=10).result()

    assert fired(run.result) == ["max_tokens"]
    assert 0 < run.result.total_tokens == server.tokens <= 300
