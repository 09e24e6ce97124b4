"""Connections, retries, refusals and queued replies."""

import asyncio

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from gepa_stoppers import ConfigurationError, run_sync
from gepa_stoppers_llm import Model, ModelError, generate_text
from tests.llm.helpers import BOTH_WAYS, Switch, add, fired
from tests.meter.provider import KEY, Reply, calling
from tests.meter.wire.aws import ACCESS_KEY_ID


def failure_of(model):
    with pytest.raises(ModelError) as raised:
        run_sync(generate_text(model, "Hi."))
    return raised.value


def test_calls_share_a_connection_until_their_event_loop_ends(any_server):
    async def main():
        for _ in range(3):
            await generate_text(any_server.model(), "Hi.", max_output_tokens=10)

    asyncio.run(main())

    # This returns only once the connection has closed.
    assert len({each.peer for each in any_server.settled_requests()}) == 1


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_loop_that_was_never_shut_down_leaves_the_model_usable(server):
    model, loop = server.model(retries=0), asyncio.new_event_loop()
    loop.run_until_complete(generate_text(model, "Hi."))
    loop.close()

    assert run_sync(generate_text(model, "Hi.")).text == "Hello there."


@pytest.mark.parametrize(
    ("said", "is_setup"),
    [("Blocked by a guardrail", False), ("Forbidden", False), ("Your key lacks permission", True)],
)
def test_a_403_is_a_wrong_setup_only_if_it_says_so(server, said, is_setup):
    server.script(Reply(status=403, error=said))

    error = failure_of(server.model())

    assert (isinstance(error, ConfigurationError), said in str(error)) == (is_setup, not is_setup)


@pytest.mark.parametrize(
    "error",
    [
        {"details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "150s"}]},
        {"message": "Please try again in 2m30s."},
        {"message": "Please retry after 150 seconds."},
    ],
)
def test_a_wait_is_read_from_the_body(server, error):
    server.script(Reply(status=429, error={"error": error}))

    assert "asked for a wait of 150 s" in str(failure_of(server.model()))


@pytest.fixture
def bedrock(server, monkeypatch):
    pytest.importorskip("boto3")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return Model("bedrock:amazon.nova-lite-v1:0", base_url=server.url, retries=0)


def test_bedrocks_sdk_makes_no_retries_of_its_own(server, bedrock):
    server.script(Reply(status=500))

    assert (failure_of(bedrock).status_code, len(server.requests)) == (500, 1)


@pytest.mark.parametrize("generate", BOTH_WAYS)
def test_a_call_to_bedrock_is_capped_and_billed(server, bedrock, generate):
    server.script(calling("add", a=1), Reply("Two."))

    result = run_sync(generate(bedrock, "Add.", tools=[add], stop_when={"max_tokens": 3000}))

    assert (result.text, result.total_tokens) == ("Two.", server.tokens)
    assert result.cost == pytest.approx(server.cost)
    assert all(body["inferenceConfig"]["maxTokens"] < 3000 for body in server.bodies)


class Queueing(FunctionModel):
    """Queues a reply as the Responses API does, and has `fetch` say what became of it."""

    def __init__(self, fetch):
        async def respond(messages, info):
            if isinstance(messages[-1], ModelResponse):
                return await fetch()
            return ModelResponse([], state="suspended", provider_details={"background": True})

        super().__init__(respond)
        self.cancelled = 0

    def continuation_delay(self, response):
        return 0 if response.state == "suspended" else None

    async def cancel_suspended_response(self, response):
        self.cancelled += 1


def test_a_queued_reply_is_waited_for():
    async def fetch():
        return ModelResponse([TextPart("Done.")])

    result = run_sync(generate_text(model := Queueing(fetch), "Hi."))

    assert (result.text, result.total_evaluations, model.cancelled) == ("Done.", 1, 0)


def test_a_stop_cancels_a_queued_reply():
    switch = Switch()

    result = run_sync(generate_text(model := Queueing(switch.hang), "Hi.", stop_when=switch))

    assert (fired(result), model.cancelled) == (["Switch"], 1)


def test_a_queued_reply_that_cannot_be_fetched_counts_as_an_estimate():
    async def fetch():
        raise ModelHTTPError(429, "model")

    error = failure_of(Model(model := Queueing(fetch), retries=0))

    assert (error.partial_result.usage.unmeasured_calls, model.cancelled) == (1, 1)
