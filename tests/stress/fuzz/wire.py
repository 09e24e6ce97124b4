"""Requests, their media and their replies, in each wire format, through `meter()`.

The transport is a function, so no connection is made.
"""

import base64
import functools
import io
import json
import math
from pathlib import Path
from random import Random
from typing import Any

import httpx2
import pypdf
from PIL import Image

from gepa_stoppers import CallRecord, CallRequest, ToolStep
from gepa_stoppers_meter import meter

from .calls import CALLS, READ, WRITTEN, Call
from .mutating import mutated_bytes, mutated_json, mutated_text

_DISTANT = [{"max_cost": 10**6}, {"max_tokens": 10**12}]
_NEAR = [{"max_cost": 0.05}, {"max_tokens": 30_000}]
_TARGETS = {"nothing": 1, "media": 4, "result": 2, "request": 8, "reply": 8}
"""What is changed, and how often. A valid call shows that the others reach the meter."""
_TOOL_OUTPUT = [
    *("call_", "request id: ", "0x1f", "12:30:01", "2030-01-01T", "1m ", "0.5", "ms", " in ", "7"),
    *("took ", "Exit code: ", '{"error": ', "a", "-", ".", " ", "\n"),
]
"""What `stuck` and `tool_errors` look for."""


class _Watcher:
    def __init__(self) -> None:
        self.steps: tuple[ToolStep, ...] = ()
        self.failure: Exception | None = None
        self.records: list[CallRecord] = []

    async def before_call(self, request: CallRequest) -> None:
        try:
            self.steps = request.steps
        except Exception as failure:  # The run would take it for this observer's own fault.
            self.failure = failure

    def on_call(self, call: CallRecord) -> None:
        self.records.append(call)


def try_one(rng: Random, folder: Path) -> None:
    [target] = rng.choices(list(_TARGETS), list(_TARGETS.values()))
    media = [rng.choice(_images()), _pdf()]
    if target == "media":
        media = [mutated_bytes(rng, each) for each in media]
    call = rng.choice(CALLS)(rng.random() < 0.5, *(base64.b64encode(it).decode() for it in media))
    calls = list(filter(None, [call.earlier, call]))
    content = _mutated(rng, call.body) if target == "request" else _json(call.body)
    if target == "result":
        content = content.replace(b'"seen"', _json(f"seen {mutated_text(rng, _TOOL_OUTPUT)}"))
    contents = [*(_json(each.body) for each in calls[:-1]), content]
    replies = [_reply(rng, each, is_changed=target == "reply") for each in calls]
    size, received = rng.choice([7, 100, 10_000]), []

    def serve(request: httpx2.Request) -> httpx2.Response:
        if request.url.raw_path.decode() != call.path:  # It asks for a count of tokens.
            return httpx2.Response(
                200, content=_mutated(rng, {"input_tokens": 9, "totalTokens": 9})
            )
        reply = replies[len(received)]
        pieces = (reply[start : start + size] for start in range(0, len(reply), size))
        return httpx2.Response(200, headers={"content-type": call.content_type}, content=pieces)

    limit = rng.choice(_DISTANT if target == "nothing" else _DISTANT + _NEAR)
    policy, watcher = {**limit, "stuck": 3, "tool_errors": 3}, _Watcher()
    with (
        httpx2.Client(transport=httpx2.MockTransport(serve)) as client,
        meter(policy, observers=[watcher], prices={"input": 1, "output": 4}) as metered,
    ):
        for each in contents:
            received.append(client.post(call.origin + call.path, content=each).content)
    if watcher.failure:
        raise watcher.failure

    result, records = metered.result, watcher.records
    assert sum(each.tokens for each in records) == result.total_tokens
    assert all(each.tokens >= 0 and 0 <= (each.cost or 0) < math.inf for each in records)
    if target == "request" or limit in _NEAR:
        return
    assert len(records) == len(calls)
    assert received == replies, "the client got other bytes than were sent"
    if target != "reply":
        [step] = watcher.steps
        assert step.tool_calls[0].arguments == {"a": 1}
        assert "seen" in step.tool_results[0].result
        assert result.total_tokens == (READ + WRITTEN) * len(calls)


def _reply(rng: Random, call: Call, *, is_changed: bool) -> bytes:
    """One frame is changed: its document, or else its bytes and so its framing."""
    frames = [each.wrap(_json(each.document)) for each in call.frames]
    if is_changed:
        place = rng.choice([0, -1, -2, rng.randrange(len(frames))]) % len(frames)
        document, wrap = call.frames[place]
        if document and rng.random() < 0.7:
            frames[place] = wrap(_mutated(rng, document))
        else:
            frames[place] = mutated_bytes(rng, frames[place])
    can_wait = "amazon" not in call.content_type  # Blank lines keep a slow reply's client waiting.
    return b"\n" * can_wait * rng.choice([0, 0, 1, 20]) + b"".join(frames)


@functools.cache
def _images() -> list[bytes]:
    files = {format: io.BytesIO() for format in ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP")}
    for format, file in files.items():
        Image.new("RGB", (9, 7)).save(file, format)
    return [file.getvalue() for file in files.values()]


@functools.cache
def _pdf() -> bytes:
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(2):
        writer.add_blank_page(100, 100)
    writer.write(file)
    return file.getvalue()


def _mutated(rng: Random, document: Any) -> bytes:
    if rng.random() < 0.2:
        return mutated_bytes(rng, _json(document))
    return _json(mutated_json(rng, document))


def _json(document: Any) -> bytes:
    return json.dumps(document).encode()
