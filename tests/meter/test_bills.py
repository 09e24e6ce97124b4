"""What a reply is billed, where servers count in ways of their own."""

import json
from types import SimpleNamespace

import httpx2
import pytest

from gepa_stoppers import ConfigurationError, load_entry_point
from gepa_stoppers_meter import meter
from tests.meter.asking import asking
from tests.meter.provider import Reply

PRICES = {"mine": {"input": 2, "output": 10, "cache_read": 0.2, "cache_write": 2.5}}


def record_of(path, body, content, kind="application/json"):
    """The call's record, and what its client got."""
    reply = httpx2.Response(200, headers={"content-type": kind}, content=content)
    [call], [got] = records_of(lambda _: reply, (path, {"model": "mine"} | body))
    return call, got


def records_of(answer, *requests, policy=None, host="http://provider.test", **options):
    """The records of these pairs of a path and a body, and what their client got."""
    calls, got = [], []
    client = httpx2.Client(transport=httpx2.MockTransport(answer))
    log = SimpleNamespace(on_call=lambda call: calls.append(call))  # noqa: PLW0108
    with meter(policy or {"max_cost": 100}, prices=PRICES, observers=log, **options):
        got.extend(client.post(host + path, json=body) for path, body in requests)
    return calls, got


def response(**fields):
    usage = {"input_tokens": 100, "output_tokens": 10}
    return {"id": "resp_1", "status": "completed", "usage": usage, **fields}


def events(*documents):
    return "".join(f"data: {json.dumps(each)}\n\n" for each in documents)


@pytest.mark.parametrize(
    ("usage", "counts", "microdollars"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 60}}, (100, 60, 10, 0), 192),
        (
            {"prompt_tokens_details": {"cached_tokens": 60}, "total_tokens": 170},
            (160, 60, 10, 0),
            312,
        ),
        (
            {"prompt_tokens_details": {"cached_tokens": 90, "cache_write_tokens": 90}},
            (100, 90, 10, 0),
            143,
        ),
        ({"prompt_cache_hit_tokens": 60}, (100, 60, 10, 0), 192),
        ({"completion_tokens_details": {"reasoning_tokens": 90}}, (100, 0, 100, 90), 1200),
        (
            {
                "prompt_tokens_details": {
                    "cache_write_tokens": 100,
                    "cache_write_tokens_details": {"ttl_12h_tokens": 100},
                }
            },
            (100, 0, 10, 0),
            600,
        ),
        ({"cost": 0.005}, (100, 0, 10, 0), 5000),
        ({"cost": 0}, (100, 0, 10, 0), 300),
        ({"cost": -1}, (100, 0, 10, 0), 300),
        ({"cost": {"total_cost": 0.005}}, (100, 0, 10, 0), 5000),
        ({"cost_in_usd_ticks": 50_000_000}, (100, 0, 10, 0), 5000),
        (
            {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.004}},
            (100, 0, 10, 0),
            5000,
        ),
    ],
)
def test_a_chat_reply_is_billed_what_it_says(usage, counts, microdollars):
    reply = {
        "object": "chat.completion",
        "usage": {"prompt_tokens": 100, "completion_tokens": 10} | usage,
    }
    call, _ = record_of("/v1/chat/completions", {"max_tokens": 999}, json.dumps(reply))
    assert (
        call.input_tokens,
        call.cached_tokens,
        call.output_tokens,
        call.reasoning_tokens,
    ) == counts
    assert call.cost == pytest.approx(microdollars / 1e6)


_START = {"type": "message_start", "message": {"usage": {"input_tokens": 100, "output_tokens": 1}}}


@pytest.mark.parametrize(
    ("path", "body", "content", "kind"),
    [
        (
            "/v1/messages",
            {"messages": []},
            events(
                _START,
                {"type": "message_delta", "usage": {"input_tokens": 0, "output_tokens": 10}},
                {"type": "message_stop"},
            ),
            "text/event-stream",
        ),
        (
            "/v1/chat/completions",
            {},
            events(
                {
                    "choices": [{"finish_reason": "stop"}],
                    "x_groq": {"usage": {"prompt_tokens": 100, "completion_tokens": 10}},
                }
            ),
            "text/event-stream",
        ),
        (
            "/v1/completions",
            {"prompt": "Hi"},
            json.dumps(
                {
                    "choices": [{"finish_reason": "stop"}],
                    "usage": {"prompt_tokens": 100, "completion_tokens": 10},
                }
            ),
            "application/json",
        ),
        (
            "/api/chat",
            {"messages": []},
            '{"done": false}\n{"done": true, "prompt_eval_count": 100, "eval_count": 10}\n',
            "application/x-ndjson",
        ),
    ],
    ids=["a zero in the last event", "groq", "completions", "ollama"],
)
def test_usage_is_found_wherever_it_is(path, body, content, kind):
    call, got = record_of(path, body, content, kind)
    assert (call.input_tokens, call.output_tokens, call.estimated, got.text) == (
        100,
        10,
        False,
        content,
    )


def test_geminis_embeddings_are_counted():
    reply = json.dumps({"embeddings": [], "usageMetadata": {"promptTokenCount": 7}})
    call, _ = record_of("/v1beta/models/mine:batchEmbedContents", {"requests": []}, reply)
    assert (call.provider, call.tokens, call.cost) == ("gemini", 7, pytest.approx(14e-6))


@pytest.mark.parametrize(("before", "outcome"), [([], "failed"), ([_START], "lost")])
def test_an_error_in_a_stream_is_free_only_if_nothing_came_before(before, outcome):
    content = events(*before, {"type": "error", "error": {"type": "overloaded_error"}})
    call, _ = record_of("/v1/messages", {"messages": []}, content, "text/event-stream")
    assert (call.outcome, call.cost > 0) == (outcome, outcome == "lost")


def test_usage_that_a_server_sends_unasked_is_left_for_its_client():
    chunks = [
        {"choices": [{"index": 0, "finish_reason": "stop"}]},
        {"choices": [], "usage": {"prompt_tokens": 4, "completion_tokens": 2}},
    ]
    _, got = record_of(
        "/v1/chat/completions", {"stream": True}, events(*chunks), "text/event-stream"
    )
    last = json.loads(got.text.split("data: ")[-1])
    assert (last["usage"], last["choices"][0]["delta"]) == (chunks[1]["usage"], {})


def test_a_route_that_states_a_higher_cost_is_reserved_at_that_from_then_on(client, provider):
    provider.script(Reply("word " * 400, extra_usage={"cost": 0.001}))
    with meter({"max_cost": 0.0095}) as metered:
        while True:
            asking(cap=400, thinking={"budget_tokens": 399}).post(client, provider.url)
    assert metered.result.cost == pytest.approx(0.009)


def test_an_outage_costs_nothing(client, provider):
    provider.script(*[Reply(status=500), Reply(status=502)] * 20, Reply())
    with meter({"max_cost": 0.001}) as metered:
        while asking(cap=None).post(client, provider.url).status_code != 200:
            assert metered.run.state.cost == 0
    assert metered.result.cost == pytest.approx(provider.cost)


@pytest.mark.parametrize(
    ("name", "region", "newer", "older"),
    [
        ("openai", "eu.", "gpt-6-sol", "gpt-4.1"),
        ("vertex", "europe-west4-", "gemini-3.8-flash", "gemini-2.5-pro"),
    ],
)
def test_a_regions_host_costs_a_tenth_more_for_newer_models(name, region, newer, older):
    provider = load_entry_point("providers", name)()
    own = provider.hosts[0]
    places = [(region + own, newer), (region + own, older), (own, newer)]
    assert [provider.surcharge(*each) for each in places] == [1.1, 1, 1]


def test_a_chat_model_behind_invoke_keeps_its_caps_name_and_shows_its_tool_calls():
    sent, steps = [], []
    counts = {f"x-amzn-bedrock-{side}-token-count": "10" for side in ("input", "output")}

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx2.Response(200, headers=counts, json={"choices": [{"finish_reason": "stop"}]})

    call = {"id": "1", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
    messages = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "a.txt"},
    ]
    rule = SimpleNamespace(before_call=lambda request: steps.extend(request.steps))
    with meter({"max_tokens": 2000}, observers=rule):
        httpx2.Client(transport=httpx2.MockTransport(answer)).post(
            "http://provider.test/model/openai.gpt-oss-20b-1:0/invoke",
            json={"messages": messages, "max_completion_tokens": 4000, "n": 2},
        )

    [body] = sent
    assert "max_tokens" not in body
    assert body["max_completion_tokens"] < 1000
    assert [step.tool_results[0].result for step in steps] == ["a.txt"]


@pytest.mark.parametrize("model", ["amazon.nova-canvas-v1:0", "stability.sd3-5-large-v1:0"])
def test_a_picture_from_bedrock_is_refused_or_else_sent_as_it_is(model):
    sent = []

    def draw():
        transport = httpx2.MockTransport(lambda it: sent.append(it.content) or httpx2.Response(200))
        signed = {"Authorization": "AWS4-HMAC-SHA256 Credential=A/20260101/us-east-1/bedrock/"}
        url = f"http://provider.test/model/{model}/invoke"
        httpx2.Client(transport=transport).post(url, headers=signed, content=b"{}")

    with pytest.raises(ConfigurationError, match="nothing bounds"), meter({"max_tokens": 1000}):
        draw()
    with meter({"max_tokens": 1000}, allow_unbounded=True):
        draw()
    assert sent == [b"{}"]


@pytest.mark.parametrize("deployment", ["prod", "gpt-4o-mini"])
def test_azures_response_is_priced_by_the_model_in_its_header(deployment, tmp_path):
    def answer(_):
        headers = {"x-ms-served-model": "gpt-4.1-2025-04-14"}
        return httpx2.Response(200, headers=headers, json=response(model=deployment))

    first, second = (("/openai/v1/responses", {"model": deployment, "input": it}) for it in "ab")
    options = {"host": "https://test.openai.azure.com", "run_dir": tmp_path}
    records_of(answer, first, **options)
    # Under this limit the second call fits only if the kept reply still tells of the model.
    calls, _ = records_of(answer, first, second, policy={"max_cost": 0.002}, **options)

    assert [each.outcome for each in calls] == ["reused", "answered"]
    assert (calls[1].model, calls[1].cost) == ("gpt-4.1-2025-04-14", pytest.approx(280e-6))


GROUNDED = {"groundingMetadata": {"webSearchQueries": ["a", "b", "c", ""]}}
SEARCH_PART = {"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["a", "b"]}}}


@pytest.mark.parametrize(
    ("model", "candidate", "fee"),
    [
        ("gemini-2.5-pro", GROUNDED, 0.035),
        ("gemini-3.8-flash", GROUNDED, 3 * 0.014),
        ("gemini-3.8-flash", {"content": {"parts": [SEARCH_PART]}}, 2 * 0.014),
        ("gemini-3.8-flash", {"content": {"parts": [SEARCH_PART]}} | GROUNDED, 3 * 0.014),
    ],
)
def test_gemini_bills_each_query_but_its_older_models_each_prompt(model, candidate, fee):
    def cost(candidate):
        reply = {"modelVersion": model, "candidates": [candidate | {"finishReason": "STOP"}]}
        reply["usageMetadata"] = {"promptTokenCount": 100, "candidatesTokenCount": 10}
        path = f"/v1/projects/p/locations/global/publishers/google/models/{model}:generateContent"
        return record_of(path, {}, json.dumps(reply))[0].cost

    assert cost(candidate) - cost({}) == pytest.approx(fee)


@pytest.mark.parametrize(
    ("model", "fee"), [("gpt-4o-search-preview", 0.025), ("gpt-5-search-api", 0.01)]
)
def test_a_search_model_has_a_fee_for_each_call(model, fee):
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    reply = {"model": model, "choices": [{"finish_reason": "stop"}], "usage": usage}
    call, _ = record_of("/v1/chat/completions", {}, json.dumps(reply))
    assert call.cost == pytest.approx(300e-6 + fee)


def test_a_search_has_its_usual_fee_where_the_price_has_none():
    usage = {"input_tokens": 100, "output_tokens": 10}
    usage["server_tool_use"] = {"web_search_requests": 5}
    reply = json.dumps({"type": "message", "usage": usage})
    assert record_of("/v1/messages", {"messages": []}, reply)[0].cost == pytest.approx(0.0503)


def test_a_container_is_billed_once():
    replies = (
        response(output=[{"type": "code_interpreter_call", "container_id": name}] * 2)
        for name in "aab"
    )
    requests = [("/v1/responses", {"model": "mine", "input": "Hi"})] * 3
    calls, _ = records_of(lambda _: httpx2.Response(200, json=next(replies)), *requests)
    assert [each.cost for each in calls] == pytest.approx([0.0303, 0.0003, 0.0303])


def test_a_call_to_compact_is_bounded_with_no_cap():
    sent, body = [], {"model": "gpt-4.1", "input": "Hi"}

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx2.Response(200, json=response(object="response.compaction", status=None))

    outcomes = [
        records_of(answer, ("/v1/responses/compact", body), policy={"max_cost": limit})[0][
            0
        ].outcome
        for limit in (0.3, 0.2)  # Its longest reply costs $0.26.
    ]
    assert (outcomes, sent) == (["answered", "refused"], [body])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("length", "outcome"), [(500, "answered"), (5000, "cut")])
def test_a_tool_call_that_ends_at_our_cap_was_cut_whatever_its_server_says(stream, length, outcome):
    def answer(request):
        written = min(length, json.loads(request.content)["max_tokens"])
        ended = {"choices": [{"index": 0, "finish_reason": "tool_calls"}]}
        used = {"usage": {"prompt_tokens": 10, "completion_tokens": written}}
        if not stream:
            return httpx2.Response(200, json=ended | used)
        content = events(ended, used | {"choices": []}) + "data: [DONE]\n\n"
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=content)

    request = "/v1/chat/completions", {"model": "mine", "stream": stream}
    calls, got = records_of(answer, request, policy={"max_tokens": 1000})

    assert [each.outcome for each in calls] == [outcome]
    assert ["tool_calls" in each.text for each in got] == [True] * (outcome == "answered")


def test_our_cap_never_raises_the_default_of_openais_completions():
    sent, body = [], {"model": "mine", "prompt": "Once"}

    def answer(request):
        sent.append(json.loads(request.content))
        usage = {"prompt_tokens": 1, "completion_tokens": 16}
        return httpx2.Response(200, json={"choices": [{"finish_reason": "length"}], "usage": usage})

    options = {"policy": {"max_tokens": 1000}, "max_output_tokens": 100}
    [call], _ = records_of(
        answer, ("/v1/completions", body), host="https://api.openai.com", **options
    )
    assert (call.outcome, sent) == ("answered", [body])


def test_vertex_keeps_the_price_of_a_model_that_the_gemini_api_has_rerouted():
    reply = {
        "candidates": [{"finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100},
    }
    path = "/v1/projects/p/locations/global/publishers/google/models/gemini-2.5-pro:generateContent"
    call, _ = record_of(path, {}, json.dumps(reply))
    assert (call.provider, call.cost) == ("vertex", pytest.approx(0.00125 + 0.001))
