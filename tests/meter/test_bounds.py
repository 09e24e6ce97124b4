"""What a request reserves, which requests are refused, and how a reply is priced."""

import json

import httpx2
import pytest

from gepa_stoppers import ConfigurationError, Supervisor
from gepa_stoppers_meter import Prices, meter
from tests.meter.asking import asking
from tests.meter.provider import KEY, Reply

FAR = {"max_cost": 100}
SDK = {"User-Agent": "OpenAI/Python 3.0.0", "Authorization": f"Bearer {KEY}"}


def cost_of(client, provider, request, reply, **options):
    provider.script(reply)
    with meter(**options), Supervisor(FAR) as run:
        request.post(client, provider.url)
    return run.result.cost


def tokens_reserved(client, provider, request):
    provider.script(Reply(fault="drop"))
    worst = meter(lost_calls="worst_case")
    with worst, Supervisor(FAR) as run, pytest.raises(httpx2.TransportError):
        request.post(client, provider.url)
    return run.result.total_tokens


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        (asking("responses", tools=[{"type": "mcp"}]), "tool 'mcp'"),
        (asking("responses", multi_agent={"enabled": True}), "multi_agent"),
        (asking("chat", preset="@preset/mine"), "preset"),
        (asking("responses", background=True), "background"),
        (asking("chat", mcp_servers=[{"name": "x"}]), "mcp_servers"),
        (asking("chat", modalities=["text", "audio"]), "audio"),
        (asking("chat", model="my-model"), "'my-model' has no known price"),
        (asking("messages", tools=[{"type": "advisor_20260301"}]), "advisor"),
        (asking("messages", mcp_servers=[{"name": "x"}]), "mcp_servers"),
        (asking("messages", speed="fast"), "no known price as .*fast"),
        (asking("gemini", tools=[{"googleMaps": {}}]), "googleMaps"),
        (asking()._replace(path="/v1/batches?key=secret", headers=SDK), "POST '/v1/batches'"),
        (asking()._replace(path="/v1/images/generations", headers=SDK), "images/generations"),
    ],
)
def test_a_request_with_no_bound_ends_the_run_by_name(client, provider, request_, named):
    with pytest.raises(ConfigurationError, match=named), meter(), Supervisor(FAR):  # noqa: PT012
        try:
            request_.post(client, provider.url)
        except Exception:  # As an SDK does, before it tries again.
            pytest.fail("the client could catch the refusal")
    assert not provider.requests


@pytest.mark.parametrize(
    ("content", "problem"),
    [(b'{"model": ', "not valid JSON"), (b"[]", "not an object"), (None, "64 MiB at most")],
)
def test_a_body_that_cannot_be_read_is_refused(client, provider, content, problem):
    with pytest.raises(ConfigurationError, match=problem), meter(), Supervisor(FAR):
        client.post(provider.url + "/v1/chat/completions", content=content or b" " * (65 << 20))
    assert not provider.requests


@pytest.mark.parametrize("odd", [None, 1, "x", [], [None], {}, {"type": []}, [{"type": {}}], 1e999])
def test_a_field_of_the_wrong_type_is_left_for_the_server_to_reject(odd):
    names = "messages input contents tools n max_tokens generationConfig stream_options stream"
    rejecting = httpx2.MockTransport(lambda request: httpx2.Response(400, json={}))
    client = httpx2.Client(transport=rejecting)
    with meter(allow_unbounded=True), Supervisor(FAR):
        for format in ("chat", "responses", "messages", "gemini"):
            for name in names.split():
                request = asking(format)
                body = json.dumps(request.body | {name: odd})
                url = "http://localhost" + request.path
                assert client.post(url, content=body, headers=SDK).status_code == 400


def test_client_tools_and_free_endpoints_and_other_apis_are_let_through(client, provider):
    tools = [{"type": "function", "name": "f"}, {"type": "shell", "environment": {"type": "local"}}]
    with meter() as counted, Supervisor(FAR):
        assert asking("responses", tools=tools).post(client, provider.url).status_code == 200
        counting = asking("messages")._replace(path="/v1/messages/count_tokens")
        assert counting.post(client, provider.url).status_code == 200
        assert client.get(provider.url + "/v1/models", headers=SDK).status_code == 200
        for path in ("/chat/messages", "/survey/responses", "/v1/batches"):
            assert client.post(provider.url + path, content=b"to=me").status_code == 404
    assert [usage.evaluations for usage in counted.spend.values()] == [1]


def test_searches_are_sent_and_charged(client, provider):
    request = asking("responses", tools=[{"type": "web_search"}])
    searched = Reply(extra={"output": [{"type": "web_search_call"}] * 2})
    cost = cost_of(client, provider, request, searched)
    assert cost == pytest.approx(provider.cost + 2 * 0.01)


def test_an_allowed_call_with_no_price_makes_the_cost_unknown_and_says_so(client, provider, caplog):
    cost = cost_of(client, provider, asking(model="mine"), Reply(), allow_unbounded=True)
    assert cost is None
    assert "max_cost cannot see usage that has no known cost" in caplog.text


def test_a_models_own_price_holds_whatever_name_the_server_answers_with(client, provider):
    prices = {"mine": {"input": 1, "output": 1}}
    cost = cost_of(client, provider, asking(model="mine"), Reply(model="gpt-5-mini"), prices=prices)
    assert cost == pytest.approx(provider.tokens / 1e6)


def test_a_price_covers_a_models_dated_versions(client, provider):
    prices = {"gpt-4o-mini": {"input": 1, "output": 1}}
    cost = cost_of(client, provider, asking(model="gpt-4o-mini-2024-07-18"), Reply(), prices=prices)
    assert cost == pytest.approx(provider.tokens / 1e6)


def test_prices_that_name_no_model_are_only_for_those_that_have_none(client, provider):
    prices = {"input": 0, "output": 1}
    assert cost_of(client, provider, asking(), Reply(), prices=prices) == pytest.approx(
        provider.cost
    )
    assert cost_of(client, provider, asking(model="mine"), Reply(), prices=prices) == 2e-6
    with pytest.raises(ConfigurationError, match="no known price as"):
        cost_of(client, provider, asking("messages", speed="fast"), Reply(), prices=prices)


@pytest.mark.parametrize(
    "prices", [{}, {"input": 1}, {"input": -1, "output": 1}, {"m": {"input": "1", "output": 1}}, 3]
)
def test_wrong_prices_are_refused(prices):
    with pytest.raises(ConfigurationError, match="prices"):
        meter(prices=prices)


def test_a_token_limit_needs_no_price(client, provider):
    with meter(), Supervisor({"max_tokens": 10_000}) as run:
        asking(model="mine").post(client, provider.url)
    assert (run.result.total_tokens, run.result.cost) == (provider.tokens, None)


def test_a_reply_is_priced_by_its_own_model_and_is_reported_if_that_passes(
    client, provider, caplog
):
    reply = Reply("word " * 50, model="claude-sonnet-4-6")
    assert cost_of(client, provider, asking(), reply) == pytest.approx(provider.cost)
    assert "more than the" in caplog.text


def test_a_dearer_tier_that_was_served_is_reserved_for_from_then_on(client, provider):
    provider.script(Reply("word " * 5000, extra={"service_tier": "priority"}))
    with meter(), Supervisor({"max_cost": 0.06}) as run:
        while True:
            asking("responses", cap=5000).post(client, provider.url)
    assert run.result.cost == pytest.approx(provider.cost * 1.8)
    assert run.result.cost <= 0.06


@pytest.mark.parametrize(
    ("format", "usage", "dollars_more"),
    [
        ("messages", {"cache_creation_input_tokens": 10**6}, 3.75),
        (
            "messages",
            {
                "cache_creation_input_tokens": 10**5,
                "cache_creation": {"ephemeral_1h_input_tokens": 10**5},
            },
            0.6,
        ),
        ("messages", {"server_tool_use": {"web_search_requests": 3}}, 0.03),
        (
            "messages",
            {"iterations": [{"type": "compaction", "input_tokens": 1000, "output_tokens": 100}]},
            0.0045,
        ),
    ],
)
def test_all_that_a_reply_says_it_used_is_charged(client, provider, format, usage, dollars_more):
    cost = cost_of(client, provider, asking(format), Reply(extra_usage=usage))
    assert cost == pytest.approx(provider.cost + dollars_more)


def test_tokens_that_only_the_total_has_are_output(client, provider):
    usage = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 50}
    cost = cost_of(client, provider, asking(), Reply(extra_usage=usage))
    assert cost == pytest.approx((10 * 0.15 + 40 * 0.6) / 1e6)


def test_a_reply_with_no_usage_counts_as_an_estimate(client, provider, caplog):
    assert cost_of(client, provider, asking(), Reply(usage=False)) > provider.cost
    assert "gave no usage" in caplog.text


def test_several_answers_reserve_several_caps(client, provider):
    assert tokens_reserved(client, provider, asking(cap=1000, n=8)) > 8000
    assert tokens_reserved(client, provider, asking("gemini", cap=1000, n=8)) > 8000


def test_an_image_is_bounded_by_what_one_can_cost_and_a_file_by_the_context(client, provider):
    def with_part(part):
        return asking(messages=[{"role": "user", "content": [part]}])

    for url in ("https://example.com/a.png", "data:image/png;base64," + "A" * 10**6):
        image = with_part({"type": "image_url", "image_url": {"url": url}})
        assert 48_169 < tokens_reserved(client, provider, image) < 51_000
    file = with_part({"type": "file", "file": {"file_id": "f"}})
    assert tokens_reserved(client, provider, file) == 128_000 + 50


def test_an_earlier_response_is_bounded_by_its_size_if_the_meter_saw_it(client, provider):
    unseen = asking("responses", previous_response_id="resp_other")
    assert tokens_reserved(client, provider, unseen) == 400_000 + 50
    provider.script(Reply())
    with meter(), Supervisor({"max_tokens": 1000}) as run:
        earlier = asking("responses").post(client, provider.url).json()["id"]
        asking("responses", previous_response_id=earlier).post(client, provider.url)
    assert not run.stopped_by


def test_a_gateways_name_for_a_model_has_that_models_price():
    listed, named = (Prices().find(name) for name in ("gpt-4o-mini", "openai/gpt-4o-mini"))
    assert listed.at_most(10**6, 10**6) == named.at_most(10**6, 10**6) == 0.75


def test_given_prices_may_charge_for_searches_and_long_cache_writes(client, provider):
    usage = {
        "server_tool_use": {"web_search_requests": 2},
        "cache_creation_input_tokens": 1000,
        "cache_creation": {"ephemeral_1h_input_tokens": 1000},
    }
    prices = {"input": 0, "output": 0, "cache_write": 1, "cache_write_1h": 2, "web_searches": 10}
    cost = cost_of(
        client,
        provider,
        asking("messages"),
        Reply(extra_usage=usage),
        prices={"claude-sonnet-4-6": prices},
    )
    assert cost == pytest.approx(0.022)


def test_a_model_that_may_answer_with_an_image_reserves_that_rate():
    price = Prices().find("gemini-2.5-flash-image")
    assert price.at_most(0, 10**6) == 30


def test_inference_in_one_region_costs_a_tenth_more(client, provider):
    cost = cost_of(client, provider, asking("messages", inference_geo="us"), Reply())
    assert cost == pytest.approx(provider.cost * 1.1)


def test_reasoning_that_is_sent_back_by_id_is_bounded_by_what_it_used(client, provider):
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    request = asking("responses", input=[thought])
    assert tokens_reserved(client, provider, request) == 400_000 + 50
    provider.script(Reply("word " * 500, extra={"output": [thought]}), Reply(fault="drop"))
    with meter(lost_calls="worst_case"), Supervisor(FAR) as run:
        asking("responses", cap=500).post(client, provider.url)
        before = run.state.total_tokens
        with pytest.raises(httpx2.TransportError):
            request.post(client, provider.url)
    assert 500 < run.result.total_tokens - before < 1000
