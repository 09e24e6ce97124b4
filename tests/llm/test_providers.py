"""The three providers' own SDKs, against servers that speak their wire formats."""

import json
import logging
import socket
import traceback

import anyio
import pytest

from gepa_stoppers import ConfigurationError, StopReason
from gepa_stoppers_llm import ModelError, generate_text, openai, stream_text
from tests.llm.helpers import BOTH_WAYS, STORY, Vendor, add, fired, streamed
from tests.meter.provider import KEY, Reply, calling
from tests.meter.wire import messages

pytestmark = pytest.mark.anyio
both_ways = pytest.mark.parametrize("generate", BOTH_WAYS)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@both_ways
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_tool_round_trip_agrees_with_the_bill(any_server, generate):
    any_server.script(Reply("Let me see.", [("add", {"a": 20, "b": 22})]), Reply("It is 42."))

    result = await generate(any_server.model(), "20 + 22?", system="Be brief.", tools=[add])

    assert (result.text, result.stop_reason) == ("It is 42.", StopReason.COMPLETED)
    assert result.steps[0].text == "Let me see."
    assert result.steps[0].tool_calls[0].arguments == {"a": 20, "b": 22}
    assert result.steps[0].tool_results[0].result == "42"
    assert result.usage.total_tokens == result.total_tokens == any_server.tokens
    assert result.cost == pytest.approx(any_server.cost)
    second = json.dumps(any_server.bodies[1])
    assert all(sent in second for sent in ('"42"', "Add two numbers", "The first"))
    assert second.count("Be brief.") == 1


@both_ways
async def test_a_name_from_pydantic_ai_speaks_the_responses_api(server, generate, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.script(calling("add", a=41), Reply("It is 42."))

    result = await generate("openai:gpt-4o-mini", "Add.", tools=[add], stop_when={"max_cost": 1})

    assert (result.steps[0].tool_results[0].result, result.text) == ("42", "It is 42.")
    assert result.cost == pytest.approx(server.cost)
    assert [each.path for each in server.requests] == ["/v1/responses"] * 2


@both_ways
async def test_the_output_cap_is_sent_and_named(any_server, generate):
    any_server.script(Reply(STORY))

    result = await generate(any_server.model(), "Go on.", max_output_tokens=2)

    assert (result.text, result.steps[0].truncated) == ("word0 word1 ", True)
    assert result.explanation == "the reply reached its output cap"


async def test_the_last_answer_has_tools_switched_off(any_server):
    any_server.script(calling("add", a=1), Reply("Two.", [("add", {"a": 2})]))

    result = await generate_text(
        any_server.model(), "Add.", tools=[add], stop_when={"step_count_is": 1}, final_answer=True
    )

    assert [any_server.wire.tools_are_off(body) for body in any_server.bodies] == [False, True]
    assert (result.text, fired(result)) == ("Two.", ["step_count_is"])
    assert result.stop_reason == StopReason.STOPPER_TRIGGERED


async def test_a_rate_limit_is_waited_out_and_costs_nothing(any_server):
    any_server.script(Reply(status=429, headers={"Retry-After": "1"}), Reply("Fine."))
    started = anyio.current_time()

    result = await generate_text(any_server.model(), "Hi.")

    assert anyio.current_time() - started >= 1
    assert (result.text, result.total_tokens) == ("Fine.", any_server.tokens)


@both_ways
async def test_an_error_reply_is_free_and_retried(any_server, generate):
    any_server.script(Reply(status=500), Reply(status=502), Reply("Fine."))

    result = await generate(any_server.model(), "Hi.")

    assert (result.text, result.usage.unmeasured_calls) == ("Fine.", 0)
    assert (result.total_tokens, result.total_evaluations) == (any_server.tokens, 3)


@both_ways
@pytest.mark.parametrize("fault", [Reply(status=504), Reply("Lost.", fault="drop")])
async def test_a_lost_call_counts_as_an_estimate_and_is_retried(any_server, generate, fault):
    any_server.script(fault, Reply("Fine."))

    result = await generate(any_server.model(), "Hi.", max_output_tokens=10)

    assert (result.text, result.usage.unmeasured_calls) == ("Fine.", 1)
    assert result.total_tokens > any_server.tokens
    assert 0 < result.estimated_cost < result.cost


async def test_the_sdk_makes_no_retries_of_its_own(any_server):
    any_server.script(calling("add", a=1), Reply(error="Down.", status=500))

    with pytest.raises(ModelError, match=r"failed 3 times: HTTP 500.*Down") as raised:
        await generate_text(any_server.model(retries=2), "Hi.", tools=[add])

    partial = raised.value.partial_result
    assert len(any_server.bodies) == partial.total_evaluations == 4
    assert (raised.value.status_code, partial.stop_reason) == (500, StopReason.ERROR)
    assert partial.steps[0].tool_results[0].result == "2"


async def test_a_stream_cut_in_half_is_an_error_that_keeps_the_half(any_server):
    any_server.script(Reply(STORY, fault="cut"))
    heard = []

    with pytest.raises(ModelError, match="no whole reply") as raised:  # noqa: PT012
        async for text in stream_text(any_server.model(), "Go on."):
            heard.append(text)

    partial = raised.value.partial_result
    assert partial.text == "".join(heard) != STORY
    assert partial.text.startswith("word0 word1 ")
    assert partial.total_tokens >= any_server.tokens
    assert len(any_server.bodies) == 1


async def test_a_stream_cut_before_any_text_is_retried(any_server):
    any_server.script(Reply("", calls=[("add", {"a": 1})], fault="cut"), Reply("Fine."))

    result = await streamed(any_server.model(), "Hi.", tools=[add])

    assert (result.text, len(result.steps), result.usage.unmeasured_calls) == ("Fine.", 1, 1)


@both_ways
async def test_a_reply_with_no_usage_counts_as_an_estimate(any_server, generate):
    any_server.script(Reply("Fine.", usage=False))

    if any_server.wire is messages:  # Its format has no such reply.
        with pytest.raises(ModelError, match=r"could not .* read the reply") as raised:
            await generate(any_server.model(), "Hi.", max_output_tokens=50)
        result = raised.value.partial_result
    else:
        result = await generate(any_server.model(), "Hi.", max_output_tokens=50)
        assert result.text == "Fine."

    assert (result.usage.output_tokens, result.usage.unmeasured_calls) == (50, 1)
    assert result.cost > any_server.cost


@both_ways
@pytest.mark.parametrize("status", [400, 401, 403])
async def test_a_refusal_is_not_retried_and_hides_the_key(any_server, generate, status, caplog):
    caplog.set_level(logging.DEBUG)
    any_server.script(Reply(error=f"Incorrect API key provided: {KEY}", status=status))

    with pytest.raises(ModelError, match=f"HTTP {status}") as raised:
        await generate(any_server.model(), "Hi.")

    error = raised.value
    assert (len(any_server.bodies), error.partial_result.total_tokens) == (1, 0)
    assert status != 401 or isinstance(error, ConfigurationError)
    assert error.__cause__ is error.__context__ is None
    shown = [*traceback.format_exception(error), repr(error.partial_result), caplog.text]
    assert KEY not in "".join(shown)


async def test_a_key_with_a_line_break_is_not_echoed(any_server):
    with pytest.raises(ModelError) as raised:
        await generate_text(any_server.model(api_key=f"{KEY}\nmore", retries=0), "Hi.")

    assert KEY not in str(raised.value)


async def test_a_key_from_the_environment_is_hidden_too(any_server, monkeypatch):
    for provider in ("OPENAI", "ANTHROPIC", "GOOGLE"):
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
    any_server.script(Reply(error=f"Bad request with {KEY}", status=400))

    with pytest.raises(ModelError, match=r"Bad request with \[hidden\]"):
        await generate_text(any_server.model(api_key=None), "Hi.")


@pytest.fixture
def deaf_port():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield deaf.getsockname()[1]


async def failure_of(model):
    with pytest.raises(ModelError) as raised:
        await generate_text(model, "Hi.")
    return raised.value


async def test_a_call_that_never_connected_costs_nothing_and_says_where(any_server, deaf_port):
    url = f"http://me:pw@127.0.0.1:{deaf_port}/tenant?token=abc"

    error = await failure_of(any_server.model(base_url=url, retries=1))

    assert f"failed 2 times: could not connect to http://127.0.0.1:{deaf_port} (" in str(error)
    assert not any(part in str(error) for part in ("me:", "pw", "tenant", "abc"))
    assert str(error).endswith(")")
    assert error.partial_result.total_tokens == 0


async def test_a_dropped_connection_says_where(any_server):
    any_server.script(Reply("Lost.", fault="drop"))

    assert f"no whole reply from {any_server.url} (" in str(await failure_of(any_server.model()))


async def test_only_a_server_that_never_answered_loses_its_retries(no_certificates):
    async def attempts():
        error = await failure_of(model)
        assert not isinstance(error, ConfigurationError)  # It may yet come up: resume, don't fail.
        return error.partial_result.total_evaluations

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Vendor("openai", port)
    server.script(Reply("Up.", headers={"Connection": "close"}))
    model = openai(
        "gpt-4o-mini",
        base_url=f"http://127.0.0.1:{port}/v1",
        api_key=KEY,
        retries=2,
        retry_delay=0.001,
    )

    assert [await attempts(), await attempts()] == [3, 1]
    with server:
        assert (await generate_text(model, "Hi.")).text == "Up."
    assert [await attempts(), await attempts()] == [3, 3]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply(status=429, headers={"Retry-After": "3600"}), "asked for a wait of 3600 s"),
        (
            Reply(
                status=429, error={"error": {"message": "Top up.", "code": "insufficient_quota"}}
            ),
            "Top up",
        ),
    ],
)
async def test_a_limit_that_will_not_lift_soon_is_an_error_at_once(server, reply, message):
    server.script(reply)

    with pytest.raises(ModelError, match=message):
        await generate_text(server.model(), "Hi.")

    assert len(server.bodies) == 1


async def test_a_stop_ends_the_wait_for_a_retry(server):
    server.script(Reply(status=429, headers={"Retry-After": "100"}))

    with anyio.fail_after(30):
        result = await generate_text(server.model(), "Hi.", stop_when={"max_evaluations": 1})

    assert (fired(result), len(server.bodies)) == (["max_evaluations"], 1)
