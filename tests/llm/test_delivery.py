"""Connections, retries, refusals and queued replies."""

import asyncio

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from gepa_stoppers import ConfigurationError, run_sync
from gepa_stoppers_llm import Model, ModelError, generate_text
from tests.llm.helpers import Switch, fired
from tests.llm.server import KEY, Reply


def failure_of(model):
    with pytest.raises(ModelError) as raised:
        run_sync(generate_text(model, "Hi."))
    return raised.value


def test_calls_share_a_connection_until_their_event_loop_ends(any_server):
    async def main():
        for _ in range(3):
            await generate_text(any_server.model(), "Hi.", max_output_tokens=10)

    asyncio.run(main())

    [closed] = any_server.connections
    assert closed.wait(30)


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
    server.script(Reply(said, status=403))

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
    server.script(Reply(status=429, extra=error))

    assert "asked for a wait of 150 s" in str(failure_of(server.model()))


def test_bedrocks_sdk_makes_no_retries_of_its_own(server, monkeypatch):
    pytest.importorskip("boto3")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK", raising=False)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "unused")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server.script(Reply(status=500))
    model = Model("bedrock:amazon.nova-lite-v1:0", base_url=server.url, retries=0)

    assert (failure_of(model).status_code, len(server.requests)) == (500, 1)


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


def test_a_queued_reply_that_cannot_be_fetched_counts_at_its_reservation():
    async def fetch():
        raise ModelHTTPError(429, "model")

    error = failure_of(Model(model := Queueing(fetch), retries=0))

    assert (error.partial_result.usage.unmeasured_calls, model.cancelled) == (1, 1)
