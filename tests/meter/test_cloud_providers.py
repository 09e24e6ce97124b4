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
    TITAN,
    WAYS,
    converse_body,
    every_way,
    stopped_by,
    streamed_or_not,
)
from tests.meter.provider import KEY, Reply, calling
from tests.meter.wire import azure

no_cloud_settings, aws, clients, ask = clouds.FIXTURES
boto3_ways = pytest.mark.parametrize("way", [it for it in WAYS if WAYS[it][2] is AWS_ERROR])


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


@boto3_ways
@pytest.mark.parametrize(
    ("exception", "outcome"),
    [((0, "throttlingException"), "failed"), ((5, "modelStreamErrorException"), "lost")],
)
def test_an_exception_in_bedrocks_stream_is_charged_once_output_has_begun(
    provider, ask, exception, outcome
):
    provider.script(Reply(STORY, exception=exception))
    records = []

    with (
        meter({"max_cost": 1}, observers=recording(records)) as metered,
        pytest.raises(botocore.exceptions.EventStreamError, match=exception[1]),
    ):
        ask(True, 50)

    assert [each.outcome for each in records] == [outcome]
    assert metered.result.cost >= provider.cost if outcome == "lost" else metered.result.cost == 0


def test_the_cache_is_counted_from_the_headers_of_a_reply_to_invoke(provider, clients):
    counts = {"Cache-Read": 1000, "Cache-Write": 200}
    headers = {f"X-Amzn-Bedrock-{kind}-Input-Token-Count": it for kind, it in counts.items()}
    provider.script(Reply(headers=headers))
    records = []

    with meter({"max_cost": 1}, observers=recording(records)):
        clients.ask_invoke_nova(False, 50)

    [record] = records
    assert (record.tokens, record.cached_tokens) == (provider.tokens + 1200, 1000)
    assert record.cost == pytest.approx(provider.cost + (1000 * 0.015 + 200 * 0.06) / 1e6)


def test_a_rerun_gets_the_counts_in_bedrocks_headers_too(provider, clients, tmp_path):
    counts = []
    for _ in range(2):
        with meter({"max_cost": 1}, run_dir=tmp_path):
            reply = clients.bedrock.invoke_model(modelId=LLAMA, body='{"prompt": "Hi"}')
        counts.append(reply["ResponseMetadata"]["HTTPHeaders"]["x-amzn-bedrock-output-token-count"])
    assert (counts, provider.billed_calls) == (["40", "40"], 1)


VERTEX_PRIORITY = {"headers": {"X-Vertex-AI-LLM-Shared-Request-Type": "priority"}}


@streamed_or_not
@pytest.mark.parametrize(
    ("way", "options", "factor"),
    [
        ("converse", {"serviceTier": {"type": "priority"}}, 1.75),
        ("converse", {"performanceConfig": {"latency": "optimized"}}, 1.25),
        ("invoke_nova", {"serviceTier": "priority"}, 1.75),
        ("invoke_nova", {"performanceConfigLatency": "optimized"}, 1.25),
        ("gemini_on_vertex", VERTEX_PRIORITY, 1.8),
    ],
)
def test_a_dearer_tier_is_reserved_and_charged_at_its_price(provider, ask, stream, options, factor):
    provider.script(Reply("word " * 2000))
    with meter({"max_cost": 1}) as metered:
        ask(stream, 2000, **options)
    billed = provider.cost * factor
    assert metered.result.cost == pytest.approx(billed)

    with meter({"max_cost": billed * 0.95}) as metered:
        ask(stream, 2000, **options)

    assert stopped_by(metered) == ["max_cost"]
    assert provider.cost * factor - billed <= billed * 0.95


@pytest.mark.parametrize(
    ("way", "options", "reply"),
    [
        (
            "converse",
            {"serviceTier": {"type": "priority"}},
            Reply(extra={"serviceTier": {"type": "default"}}),
        ),
        (
            "invoke_nova",
            {"performanceConfigLatency": "optimized"},
            Reply(headers={"X-Amzn-Bedrock-PerformanceConfig-Latency": "standard"}),
        ),
        ("gemini_on_vertex", VERTEX_PRIORITY, Reply(extra_usage={"trafficType": "ON_DEMAND"})),
    ],
)
def test_a_call_that_falls_back_to_the_usual_tier_costs_the_usual(provider, ask, options, reply):
    provider.script(reply)
    with meter({"max_cost": 1}) as metered:
        ask(False, 50, **options)
    assert metered.result.cost == pytest.approx(provider.cost)


def test_novas_cap_is_lowered_under_the_name_that_the_program_gave_it(provider, clients):
    with meter({"max_tokens": 1000}):
        clients.ask_invoke_nova(False, 4000)

    [(name, cap)] = provider.requests[0].body["inferenceConfig"].items()
    assert name == "max_new_tokens"
    assert cap < 1000


@pytest.mark.parametrize(
    ("model", "body"), [(TITAN, {"inputText": "Hi"}), (NOVA, {"messages": [{"role": "user"}]})]
)
def test_amazons_models_get_no_cap_while_their_longest_reply_fits(provider, clients, model, body):
    with meter({"max_cost": 0.02}):
        clients.invoke(model, body, False)
    assert provider.requests[0].body == body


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


@pytest.mark.parametrize("api", ["converse", "converse_stream", "invoke"])
def test_a_rule_sees_the_tool_calls_of_a_conversation_on_bedrock(provider, clients, api):
    provider.script(calling("add", a=1))
    call = clients.ask_converse(False, 50)[0]["output"]["message"]
    result = {"toolUseId": call["content"][0]["toolUse"]["toolUseId"], "content": [{"text": "2"}]}
    body, seen = converse_body(50), []
    body["messages"] += [call, {"role": "user", "content": [{"toolResult": result}]}]
    rule = SimpleNamespace(before_call=lambda request: seen.extend(request.steps))

    with meter({"max_cost": 1}, observers=rule):
        if api == "invoke":
            clients.invoke(NOVA, body, False)
        else:
            list(getattr(clients.bedrock, api)(modelId=NOVA, **body).get("stream", ()))

    [step] = seen
    assert (step.tool_calls[0].arguments, step.tool_results[0].result) == ({"a": 1}, "2")
