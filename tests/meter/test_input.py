"""How much a request's input is taken to be, before the provider has counted it."""

import base64
import io
import re
import struct
import zlib

import httpx2
import pypdf
import pytest

from gepa_stoppers import ConfigurationError
from gepa_stoppers_meter import meter
from tests.meter.asking import asking
from tests.meter.provider import Reply

TEXT = "word " * 6000
"""30,000 bytes, which the provider counts as 10,000 tokens."""


@pytest.fixture
def reserved(client, provider):
    """Sends the requests, and gives the record of the last, which counts as what it reserved."""

    def send(*requests, reply=None):
        calls = []
        log = type("Log", (), {"on_call": lambda _, call: calls.append(call)})()
        provider.script(*[reply or Reply()] * (len(requests) - 1), Reply(fault="drop"))
        metered = meter({"max_cost": 100}, observers=log, lost_calls="worst_case")
        with metered, pytest.raises(httpx2.TransportError):  # noqa: PT012
            for request in requests:
                request.post(client, provider.url)
        return calls[-1]

    return send


def said(content, role="user"):
    return {"role": role, "content": content}


def marked(text, **marker):
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral", **marker}}]


def png(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    content = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + zlib.crc32(header).to_bytes(4)
    return base64.b64encode(content + bytes(90_000)).decode()


def pdf(pages):
    writer = pypdf.PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(612, 792)
    writer.write(file := io.BytesIO())
    return base64.b64encode(file.getvalue()).decode()


def test_a_conversation_is_known_by_its_count_wherever_its_cache_marker_moves(reserved):
    first = asking("messages", cap=900, messages=[said(marked(TEXT))])
    turns = [said(TEXT), said("Hello.", "assistant"), said(marked("And?"))]
    later = asking("messages", messages=turns)
    assert reserved(later).input_tokens > 30_000
    assert 10_900 < reserved(first, later, reply=Reply("word " * 900)).input_tokens < 11_300


@pytest.mark.parametrize(
    "change",
    [{"system": "Be brief."}, {"model": "claude-haiku-4-5"}, {"messages": [said(TEXT + "!")]}],
)
def test_another_conversation_is_not_taken_for_it(reserved, change):
    first = asking("messages", messages=[said(TEXT)])
    assert reserved(first, first._replace(body=first.body | change)).input_tokens > 30_000


@pytest.mark.parametrize(
    ("content", "rate"), [("Hi", 3), (marked("Hi"), 3.75), (marked("Hi", ttl="1h"), 6)]
)
def test_input_is_priced_by_the_cache_lifetime_that_it_asks_for(reserved, content, rate):
    call = reserved(asking("messages", messages=[said(content)]))
    assert call.cost == pytest.approx((call.input_tokens * rate + 50 * 15) / 1e6)


def test_no_input_exceeds_the_context_window(reserved):
    assert reserved(asking(messages=[said("word " * 30_000)])).input_tokens == 128_000


@pytest.mark.parametrize(
    ("model", "detail", "size", "tokens"),
    [
        ("gpt-4o", "low", (4000, 4000), 85),
        ("gpt-4o", "high", (1024, 1024), 765),
        ("gpt-4o", "high", (2048, 4096), 1105),
        ("gpt-4o-mini", "auto", (100, 100), 8500),
    ],
)
def test_an_image_is_sized_by_its_detail_and_dimensions(reserved, model, detail, size, tokens):
    image = {"url": f"data:image/png;base64,{png(*size)}", "detail": detail}
    request = asking(model=model, messages=[said([{"type": "image_url", "image_url": image}])])
    assert tokens < reserved(request).input_tokens < tokens + 300


@pytest.mark.parametrize(
    ("kind", "data", "least", "most"),
    [
        ("image", png(1000, 1000), 1334, 1800),
        ("image", "AAAA", 4800, 5100),
        ("document", pdf(3), 24_000, 24_300),
        ("document", "JVBERi0xLjQK", 10**6, 10**6),
    ],
    ids=["image", "broken image", "pdf", "broken pdf"],
)
def test_claudes_images_and_pdfs_are_sized_too(reserved, kind, data, least, most):
    part = {"type": kind, "source": {"type": "base64", "data": data}}
    assert least <= reserved(asking("messages", messages=[said([part])])).input_tokens <= most


def test_a_file_of_unknown_size_has_no_bound_if_the_model_has_no_known_context(client, provider):
    file = {"type": "document_url", "document_url": "http://files.test/a.pdf"}
    with (
        pytest.raises(ConfigurationError, match="a file of unknown size"),
        meter({"max_tokens": 10**7}),
    ):
        asking(model="mine", messages=[said([file])]).post(client, provider.url)


@pytest.mark.parametrize(
    ("limit", "paths"),
    [
        (40_000, ["messages"]),
        (11_000, ["count_tokens", "messages"]),
        (9000, ["count_tokens"]),
        (900, []),
    ],
)
def test_the_provider_is_asked_to_count_only_if_that_could_let_the_call_fit(
    client, provider, limit, paths
):
    with meter({"max_tokens": limit}):
        asking("messages", messages=[said(TEXT)]).post(client, provider.url)
    assert [each.path.rpartition("/")[2] for each in provider.requests] == paths


def test_a_server_that_passed_a_bound_gets_a_larger_one(reserved):
    usage = {"prompt_tokens": 5000, "completion_tokens": 700, "total_tokens": 5700}
    call = reserved(asking(), asking(messages=[said("Other")]), reply=Reply(extra_usage=usage))
    assert (call.input_tokens > 5000, call.output_tokens > 700) == (True, True)


@pytest.mark.parametrize("format", ["embeddings", "completions"])
def test_each_input_of_a_batch_has_a_context_of_its_own(client, provider, format):
    batch = [f"{number} {TEXT}" for number in range(40)]
    request = asking("embeddings", input=batch)
    if format == "completions":
        body = {"model": "gpt-4o-mini", "prompt": batch, "max_tokens": 16}
        request = request._replace(path="/v1/completions", body=body)
    with meter({"max_tokens": 200_000}) as metered:
        request.post(client, provider.url)
    assert (provider.requests, metered.result.stopped_by[0].name) == ([], "max_tokens")


def paths_sent(limit, replies, *requests):
    """The ends of the paths that a server gets, which counts any request as one token."""
    paths = []

    def answer(request):
        paths.append(re.split("[/:]", request.url.path)[-1])
        counted = {"totalTokens": 1, "input_tokens": 1}
        return httpx2.Response(200, json=counted if "count" in paths[-1] else replies.pop(0))

    client = httpx2.Client(transport=httpx2.MockTransport(answer))
    with meter({"max_tokens": limit}):
        for path, body in requests:
            client.post(f"http://provider.test{path}", json=body)
    return paths


ON_VERTEX = "/v1/publishers/google/models/gemini-2.5-pro:generateContent"
CLAUDE = {"model": "claude-sonnet-4-6", "max_tokens": 6000, "messages": []}
STORED_TURNS = {
    "thread": (
        "/v1/messages",
        CLAUDE | {"thread": {"type": "create"}},
        {"id": "one", "type": "message", "usage": {"input_tokens": 10, "output_tokens": 6000}},
        CLAUDE | {"thread": {"type": "continue", "previous_message_id": "one"}},
    ),
    "continuation": (
        ON_VERTEX,
        {"contents": []},
        {
            "candidates": [{"finishReason": "CONTINUATION", "continuationToken": "one"}],
            "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 6000},
        },
        {"contents": [], "continuationToken": "one"},
    ),
}


@pytest.mark.parametrize("kind", STORED_TURNS)
@pytest.mark.parametrize(("limit", "calls"), [(12_000, 1), (20_000, 2)])
def test_a_reply_that_the_server_has_stored_counts_as_the_next_ones_input(kind, limit, calls):
    path, first, reply, second = STORED_TURNS[kind]
    sent = paths_sent(limit, [reply, reply], (path, first), (path, second))
    assert sent == [re.split("[/:]", path)[-1]] * calls


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (ON_VERTEX, {"contents": [], "cachedContent": "projects/p/cachedContents/1"}),
        *((path, second) for path, _, _, second in STORED_TURNS.values()),
    ],
)
def test_a_count_that_would_leave_out_stored_input_is_not_asked_for(path, body):
    assert paths_sent(100_000, [], (path, body)) == []


@pytest.mark.parametrize(
    ("model", "words", "window"),
    [("deepseek-chat", 30_000, 131_072), ("gpt-4.1", 250_000, 1_050_000)],
)
def test_a_window_that_is_listed_too_small_does_not_lower_the_bound(reserved, model, words, window):
    assert reserved(asking(model=model, messages=[said("word " * words)])).input_tokens == window
