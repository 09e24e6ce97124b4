"""Google's Interactions API, through its own SDK."""

import json
from types import SimpleNamespace

import httpx2
import pytest
from google import genai

from gepa_stoppers import CallRefused, ConfigurationError
from gepa_stoppers_meter import meter

MODEL = "gemini-2.5-flash"
INPUT_RATE, OUTPUT_RATE, CACHE_RATE, SEARCH_FEE = 0.3e-6, 2.5e-6, 0.03e-6, 0.035
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Server:
    """It stores each conversation, and bills all of it again with each turn."""

    def __init__(self):
        self.requests, self.tokens = [], 0
        self.length, self.calls_a_tool, self.more_usage = 30, False, {}
        self._sizes = {}

    def __call__(self, request):
        self.requests.append(body := json.loads(request.content))
        name = f"turn-{len(self.requests)}"
        read = (
            self._sizes.get(body.get("previous_interaction_id"), 0) + len(str(body["input"])) // 3
        )
        cap = body.get("generation_config", {}).get("max_output_tokens", self.length)
        written = min(cap, self.length)
        self._sizes[name] = read + written
        self.tokens += read + written
        usage = {"total_input_tokens": read, "total_thought_tokens": 10}
        usage |= {"total_output_tokens": written - 10, **self.more_usage}
        status = "requires_action" if self.calls_a_tool else "completed"
        ended = {"id": name, "model": MODEL, "usage": usage}
        ended["status"] = "incomplete" if written < self.length else status
        step = {"type": "model_output", "content": [{"type": "text", "text": "Hello."}]}
        if self.calls_a_tool:
            step = {"type": "function_call", "id": name, "name": "ls", "arguments": {"path": "."}}
        if not body.get("stream"):
            return httpx2.Response(200, json=ended | {"steps": [step]})
        content = "".join(
            f"event: {kind}\ndata: {json.dumps({'event_type': kind, **fields})}\n\n"
            for kind, fields in _events(step, ended)
        )
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, text=f"{content}event: done\ndata: [DONE]\n\n")


def _events(step, ended):
    yield "interaction.created", {"interaction": {"id": ended["id"], "status": "in_progress"}}
    if "arguments" in step:
        yield "step.start", {"index": 0, "step": step | {"arguments": {}}}
        for piece in ('{"path"', ': "."}'):
            yield (
                "step.delta",
                {"index": 0, "delta": {"type": "arguments_delta", "arguments": piece}},
            )
    else:
        yield "step.start", {"index": 0, "step": {"type": "model_output"}}
        yield "step.delta", {"index": 0, "delta": step["content"][0]}
    yield "step.stop", {"index": 0}
    yield "interaction.completed", {"interaction": ended}


@pytest.fixture
def server():
    return Server()


@pytest.fixture
def ask(server):
    transport = httpx2.MockTransport(server)
    options = {
        "base_url": "http://provider.test",
        "httpx_client": httpx2.Client(transport=transport),
    }
    client = genai.Client(api_key="made-up", vertexai=False, http_options=options)

    def ask(stream=False, **fields):
        fields = {"model": MODEL, "input": "Hi", **fields}
        reply = client.interactions.create(stream=stream, **fields)
        return list(reply) if stream else [reply]

    return ask


@streamed_or_not
def test_a_reply_is_unchanged_and_is_kept(server, ask, stream, tmp_path):
    unmetered = ask(stream)
    server.requests.clear()
    for _ in range(2):
        with meter({"max_cost": 1}, run_dir=tmp_path):
            assert list(map(repr, ask(stream))) == list(map(repr, unmetered))
    assert ["generation_config" in each for each in server.requests] == [False]


@streamed_or_not
def test_thoughts_the_cache_and_searches_are_billed(server, ask, stream):
    searches = [{"type": "google_search", "count": 2}]
    server.more_usage = {"total_cached_tokens": 600, "grounding_tool_count": searches}
    prices = {"input": 0.3, "output": 2.5, "cache_read": 0.03, "web_searches": 35}

    with meter({"max_cost": 1}, prices={MODEL: prices}) as metered:
        ask(stream, input="x" * 3000, tools=[{"type": "google_search"}])

    tokens = 400 * INPUT_RATE + 600 * CACHE_RATE + 30 * OUTPUT_RATE
    assert metered.result.cost == pytest.approx(tokens + SEARCH_FEE)


@streamed_or_not
def test_a_stored_conversation_is_held_to_its_budget(server, ask, stream):
    server.length = 300
    with meter({"max_tokens": 20_000}) as metered:
        ask(stream)
        while True:
            ask(stream, previous_interaction_id=f"turn-{len(server.requests)}")
    assert 16_000 < server.tokens == metered.result.total_tokens <= 20_000


@streamed_or_not
def test_a_reply_that_our_cap_cuts_is_not_passed_off_as_whole(server, ask, stream):
    server.length = 5000
    with meter({"max_tokens": 1000}) as metered:
        ask(stream)
        pytest.fail("the call should have been left")
    assert 0 < server.tokens == metered.result.total_tokens <= 1000


def test_a_stream_that_the_users_cap_cuts_ends_in_an_error_event(server, ask):
    with meter({"max_cost": 1}, max_output_tokens=20):
        last = ask(stream=True)[-1]
    assert last.event_type == "error"
    assert "cut at 20 tokens" in last.error.message


@streamed_or_not
def test_a_loop_in_a_stored_conversation_is_stuck(server, ask, stream):
    server.calls_a_tool = True
    with meter({"stuck": True, "max_evaluations": 20}) as metered:
        ask(stream)
        while True:
            last = f"turn-{len(server.requests)}"
            result = {"type": "function_result", "call_id": last, "name": "ls", "result": "a.txt"}
            ask(stream, previous_interaction_id=last, input=[result])
    assert [cause.name for cause in metered.result.stopped_by] == ["stuck"]


def test_a_refusal_is_the_sdks_own_403(server, ask):
    def before_call(request):
        raise CallRefused(f"{request.model} is not approved")

    rule = SimpleNamespace(before_call=before_call)
    with meter({"max_cost": 1}, observers=rule), pytest.raises(Exception, match=MODEL) as raised:
        ask()
    assert (raised.value.status_code, server.requests) == (403, [])


def test_work_in_the_background_has_no_bound(server, ask):
    with pytest.raises(ConfigurationError, match="background"), meter({"max_cost": 100}):
        ask(background=True)
    assert server.requests == []
