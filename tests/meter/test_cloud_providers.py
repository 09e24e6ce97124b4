"""Azure, Vertex and Bedrock, through their own SDKs."""

import io
import re
from contextlib import closing
from types import SimpleNamespace

import botocore.config
import botocore.exceptions
import openai
import pytest

from gepa_stoppers import CallRefused
from gepa_stoppers_meter import meter
from tests.meter import clouds
from tests.meter.clouds import (
    AWS_ERROR,
    HI,
    LLAMA,
    NOVA,
    STORY,
    WAYS,
    converse_body,
    every_way,
    stopped_by,
    streamed_or_not,
)
from tests.meter.provider import KEY, Reply, calling
from tests.meter.wire import azure

no_cloud_settings, aws, clients, ask = clouds.FIXTURES
boto3_ways = pytest.mark.parametrize("way", ["converse", "invoke_claude", "invoke_llama"])


def recording(records):
    return SimpleNamespace(on_call=lambda call: records.append(call))  # noqa: PLW0108


@every_way
@streamed_or_not
def test_a_reply_is_unchanged_and_costs_what_was_billed(provider, ask, way, stream):
    unmetered, records = ask(stream, 50), []
    tokens, cost = provider.tokens, provider.cost

    with meter({"max_cost": 100}, observers=recording(records)) as metered:
        assert ask(stream, 50) == unmetered

    [record] = records
    assert (record.provider, record.model) == WAYS[way][:2]
    assert (record.outcome, record.estimated, record.tokens) == ("answered", False, tokens)
    assert metered.result.cost == pytest.approx(cost)
    assert cost > 0


@every_way
@streamed_or_not
def test_a_refusal_is_the_sdks_own_403(provider, ask, way, stream):
    def before_call(request):
        raise CallRefused("not an approved model")

    with (
        meter({"max_cost": 1}, observers=SimpleNamespace(before_call=before_call)) as metered,
        pytest.raises(WAYS[way][2], match="not an approved model") as raised,
    ):
        ask(stream, 50)

    error = raised.value
    if isinstance(error, AWS_ERROR):
        assert type(error).__name__ == "AccessDeniedException"
        assert error.response["ResponseMetadata"]["HTTPStatusCode"] == 403
    else:
        assert error.response.status_code == 403
    assert (provider.requests, metered.result.cost, stopped_by(metered)) == ([], 0, [])


def test_a_deployment_is_bounded_at_the_dearest_until_a_reply_names_its_model(provider, clients):
    with meter({"max_cost": 0.2}) as metered:
        for _ in range(2):
            clients.ask_azure(False, 4000)

    first, second = (each.body["max_tokens"] for each in provider.requests)
    assert first < second == 4000  # The model that it serves could write 300,000 for as much.
    assert metered.result.cost == pytest.approx(provider.cost)


def test_a_deployment_is_priced_by_its_replies_and_not_by_its_name(provider, client):
    provider.deployments["gpt-4o-mini"] = "gpt-5.4-mini"
    url = f"{provider.url}/openai/deployments/gpt-4o-mini/chat/completions"

    with meter({"max_cost": 1}) as metered:
        client.post(url, headers={"api-key": KEY}, json={"messages": HI})

    assert list(metered.spend) == ["gpt-5.4-mini"]
    assert metered.result.cost == pytest.approx(provider.cost)


def test_a_prompt_that_azure_filters_is_charged_and_sent_once(provider, clients):
    provider.script(Reply(), Reply(status=400, error=azure.FILTERED))
    records = []

    with meter({"max_tokens": 5000}, observers=recording(records)) as metered:
        clients.ask_azure(False, 50)
        with pytest.raises(openai.BadRequestError, match="was filtered"):
            clients.ask_azure(False, None)

    assert (records[1].outcome, records[1].status, records[1].estimated) == ("failed", 400, True)
    assert len(provider.requests) == provider.billed_calls == 2
    assert metered.result.cost >= provider.cost


@boto3_ways
@streamed_or_not
def test_boto3_signs_a_lowered_cap_afresh(provider, ask, stream):
    unmetered = ask(stream, 4000)

    with meter({"max_tokens": 1000}):
        assert ask(stream, 4000) == unmetered

    assert [b"4000" in each.raw for each in provider.requests] == [True, False]


def test_the_provider_refuses_a_body_that_its_signature_does_not_cover(provider, clients, client):
    clients.ask_converse(False, 4000)
    [sent] = provider.requests

    statuses = [
        client.post(provider.url + sent.path, headers=dict(sent.headers), content=raw).status_code
        for raw in (sent.raw, sent.raw.replace(b"4000", b"1000"))
    ]

    assert statuses == [200, 403]


@streamed_or_not
def test_a_request_that_cannot_be_signed_again_is_sent_whole_or_not_at_all(
    provider, clients, stream
):
    clients.ask_claude_on_bedrock(stream, 4000)
    with meter({"max_tokens": 5000}, max_output_tokens=100):
        clients.ask_claude_on_bedrock(stream, 4000)
    with meter({"max_tokens": 1000}) as metered:
        clients.ask_claude_on_bedrock(stream, 4000)

    unmetered, sent = provider.requests
    assert (sent.raw, provider.billed_calls) == (unmetered.raw, 2)
    assert stopped_by(metered) == ["max_tokens"]
    assert "whose cap cannot be lowered" in metered.result.explanation


@pytest.mark.parametrize("model", [NOVA, LLAMA])
def test_a_stream_that_our_cap_cuts_ends_in_an_error_that_boto3_raises(provider, clients, model):
    heard, bedrock = [], clients.bedrock

    with meter({"max_cost": 1}, max_output_tokens=5) as metered:
        if model == NOVA:
            messages = converse_body(None)["messages"]
            events = bedrock.converse_stream(modelId=model, messages=messages)["stream"]
        else:
            reply = bedrock.invoke_model_with_response_stream(modelId=model, body='{"prompt":"Hi"}')
            events = reply["body"]
        with pytest.raises(botocore.exceptions.EventStreamError, match="cut at 5 tokens"):
            heard.extend(events)

    assert str(heard).count("word") == 5
    assert not re.search("max_tokens|length", str(heard))
    assert metered.result.cost == pytest.approx(provider.cost)


def test_boto3s_retry_sends_a_body_that_is_a_file_again(provider, aws, monkeypatch):
    monkeypatch.setattr("botocore.retryhandler.random", SimpleNamespace(random=lambda: 0))
    provider.script(Reply(status=500), Reply())
    body = io.BytesIO(b'{"prompt": "Hi", "max_gen_len": 50}')

    with (
        closing(aws.client("bedrock-runtime", endpoint_url=provider.url)) as bedrock,
        meter({"max_cost": 1}),
    ):
        bedrock.invoke_model(modelId=LLAMA, body=body)

    assert [each.raw for each in provider.requests] == [body.getvalue()] * 2


@boto3_ways
@streamed_or_not
def test_a_reply_that_the_room_cuts_never_reaches_boto3_as_whole(provider, ask, stream):
    provider.script(Reply("word " * 1000))

    with meter({"max_tokens": 400}) as metered:
        ask(stream, 4000)
        pytest.fail("the call should have been left")

    assert stopped_by(metered) == ["max_tokens"]
    assert 0 < provider.tokens == metered.result.total_tokens <= 400


@pytest.mark.parametrize("way", ["converse", "invoke_llama", "converse_with_requests"])
@streamed_or_not
@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (Reply(STORY, fault="cut"), "lost"),
        (Reply(STORY, fault="drop"), "lost"),
        (Reply(status=429), "failed"),
    ],
    ids=["cut", "dropped", "throttled"],
)
def test_a_failure_is_the_error_that_it_is_without_the_meter(provider, ask, stream, reply, outcome):
    def failure():
        try:
            ask(stream, 50)
        except Exception as error:
            return type(error)
        pytest.fail("the call should have failed")

    provider.script(reply)
    unmetered, billed, records = failure(), provider.cost, []

    with meter({"max_cost": 1}, observers=recording(records)) as metered:
        assert failure() is unmetered

    assert [each.outcome for each in records] == [outcome]
    assert billed <= metered.result.cost == metered.result.estimated_cost
    assert (metered.result.cost > 0) == (outcome == "lost")


@pytest.mark.parametrize("way", ["converse", "invoke_claude", "invoke_llama", "claude_on_bedrock"])
@streamed_or_not
def test_a_rerun_gets_bedrocks_reply_for_nothing(provider, ask, stream, tmp_path):
    replies = []

    for _ in range(2):
        with meter({"max_cost": 1}, run_dir=tmp_path) as metered:
            replies.append(ask(stream, 50))

    assert replies[0] == replies[1]
    assert len(provider.requests) == 1
    assert metered.result.cost == pytest.approx(provider.cost)


@streamed_or_not
def test_a_rule_sees_the_tool_calls_of_a_conversation_on_bedrock(provider, clients, stream):
    provider.script(calling("add", a=1))
    call = clients.ask_converse(False, 50)[0]["output"]["message"]
    result = {"toolUseId": call["content"][0]["toolUse"]["toolUseId"], "content": [{"text": "2"}]}
    body, seen = converse_body(50), []
    body["messages"] += [call, {"role": "user", "content": [{"toolResult": result}]}]
    rule = SimpleNamespace(before_call=lambda request: seen.extend(request.steps))

    with meter({"max_cost": 1}, observers=rule):
        if stream:
            list(clients.bedrock.converse_stream(modelId=NOVA, **body)["stream"])
        else:
            clients.bedrock.converse(modelId=NOVA, **body)

    [step] = seen
    assert (step.tool_calls[0].arguments, step.tool_results[0].result) == ({"a": 1}, "2")
