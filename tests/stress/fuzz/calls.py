"""A valid call in each wire format: a conversation with media and a tool's result, and a reply."""

import base64
import json
import struct
import zlib
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from tests.meter.asking import asking
from tests.meter.wire import chat, gemini, messages, responses
from tests.meter.wire.turn import Turn

Json = dict[str, Any]
READ, WRITTEN = 20, 3
"""The tokens that every reply reports."""
_CLAUDE = "/model/anthropic.claude-sonnet-4-5-20250929-v1:0"
_EVENT_STREAM = "application/vnd.amazon.eventstream"


class Frame(NamedTuple):
    """A whole reply, or one event of a stream."""

    document: Json | None
    wrap: Callable[[bytes], bytes] = bytes
    """Puts the document's JSON into the stream's framing."""


class Call(NamedTuple):
    path: str
    body: Json
    content_type: str
    frames: list[Frame]
    origin: str = "http://127.0.0.1"
    earlier: "Call | None" = None
    """One that has to be made first."""


def _chat(stream: bool, image: str, pdf: str) -> Call:
    media = [
        {"type": "image_url", "image_url": {"url": _url("image/png", image), "detail": "high"}},
        {"type": "file", "file": {"file_data": _url("application/pdf", pdf)}},
    ]
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": '{"a": 1}'}}
    conversation = [
        {"role": "user", "content": media},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "seen"},
    ]
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    return _written_by(chat, "chat", stream, messages=conversation, service_tier="auto", **usage)


def _responses(stream: bool, image: str, pdf: str) -> Call:
    media = [
        {"type": "input_image", "image_url": _url("image/png", image)},
        {"type": "input_file", "file_data": _url("application/pdf", pdf)},
    ]
    conversation = [
        {"role": "user", "content": media},
        {"type": "reasoning", "id": "rs_1"},
        {"type": "function_call", "call_id": "1", "name": "look", "arguments": '{"a": 1}'},
        {"type": "function_call_output", "call_id": "1", "output": "seen"},
    ]
    tools = [{"type": "web_search"}, {"type": "function", "name": "look", "parameters": {}}]
    return _written_by(responses, "responses", stream, input=conversation, tools=tools)


def _stored(stream: bool, image: str, pdf: str) -> Call:
    """The server holds the conversation, and so the call of the tool whose result this gives."""
    first = _responses(stream, image, pdf)
    question, result = first.body["input"][0], first.body["input"][-1] | {"call_id": "call_1"}
    named = {"conversation": {"id": "conv_1"}} if stream else {"previous_response_id": "resp_1"}
    last = first.frames[-1].document
    last.get("response", last)["id"] = "resp_1"
    earlier = first._replace(body=first.body | {"input": [question]} | (named if stream else {}))
    return first._replace(body=first.body | named | {"input": [result]}, earlier=earlier)


def _messages(stream: bool, image: str, pdf: str) -> Call:
    media = [
        {"type": "image", "source": {"type": "base64", "data": image}},
        {"type": "document", "source": {"type": "base64", "data": pdf}},
        {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}},
    ]
    call = {"type": "tool_use", "id": "1", "name": "look", "input": {"a": 1}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "seen"}
    settings = {
        "tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 2}],
        "thinking": {"type": "enabled", "budget_tokens": 20},
    }
    conversation = _turns("content", "assistant", media, call, result)
    return _written_by(messages, "messages", stream, messages=conversation, **settings)


def _gemini(stream: bool, image: str, pdf: str) -> Call:
    media = [
        {"inlineData": {"mimeType": "image/png", "data": image}},
        {"inlineData": {"mimeType": "application/pdf", "data": pdf}},
    ]
    call = {"functionCall": {"name": "look", "args": {"a": 1}}}
    result = {"functionResponse": {"name": "look", "response": {"output": "seen"}}}
    conversation = _turns("parts", "model", media, call, result)
    return _written_by(
        gemini, "gemini", stream, contents=conversation, tools=[{"googleSearch": {}}]
    )


def _code_assist(stream: bool, image: str, pdf: str) -> Call:
    call = _gemini(stream, image, pdf)
    body = {"model": "gemini-2.5-flash", "project": "mine", "request": call.body}
    frames = [each._replace(document={"response": each.document}) for each in call.frames]
    path = f"/v1internal:{call.path.rpartition(':')[2]}"
    return Call(path, body, call.content_type, frames, "https://cloudcode-pa.googleapis.com")


def _interactions(stream: bool, image: str, pdf: str) -> Call:
    media = [{"type": "image", "data": image}, {"type": "document", "data": pdf}]
    call = {"type": "function_call", "id": "1", "name": "look", "arguments": {"a": 1}}
    result = {
        "type": "function_result",
        "call_id": "1",
        "result": [{"type": "text", "text": "seen"}],
    }
    body = {"model": "gemini-2.5-flash", "stream": stream, "tools": [{"type": "google_search"}]}
    body |= {"input": [{"type": "user_input", "content": media}, call, result]}
    usage = {"total_input_tokens": READ, "total_output_tokens": WRITTEN}
    usage["input_tokens_by_modality"] = [{"modality": "text", "tokens": READ}]
    usage["grounding_tool_count"] = [{"type": "google_search", "count": 1}]
    ended = {"id": "one", "model": body["model"], "status": "requires_action", "usage": usage}
    if not stream:
        reply = [Frame(ended | {"steps": [call]})]
        return Call("/v1beta/interactions", body, "application/json", reply)
    events = [
        {"event_type": "step.start", "step": call},
        {"event_type": "step.delta", "delta": {"type": "arguments_delta", "arguments": "{}"}},
        {"event_type": "interaction.completed", "interaction": ended},
    ]
    frames = [_server_sent_event(f"data: {json.dumps(each)}") for each in events]
    return Call("/v1beta/interactions", body, "text/event-stream", frames)


def _converse(stream: bool, image: str, pdf: str) -> Call:
    media = [
        {"image": {"format": "png", "source": {"bytes": image}}},
        {"document": {"format": "pdf", "source": {"bytes": pdf}}},
        {"cachePoint": {"type": "default"}},
    ]
    call = {"toolUse": {"toolUseId": "1", "name": "look", "input": {"a": 1}}}
    result = {"toolResult": {"toolUseId": "1", "content": [{"text": "seen"}]}}
    conversation = _turns("content", "assistant", media, call, result)
    body = {"messages": conversation, "inferenceConfig": {"maxTokens": 50}}
    stop = {"stopReason": "end_turn"}
    usage = {"usage": {"inputTokens": READ, "outputTokens": WRITTEN, "totalTokens": READ + WRITTEN}}
    if not stream:
        return Call(f"{_CLAUDE}/converse", body, "application/json", [Frame(stop | usage)])
    events = {
        "contentBlockDelta": {"delta": {"text": "Hi"}},
        "messageStop": stop,
        "metadata": usage,
    }
    frames = [Frame(document, _amazon_event(kind)) for kind, document in events.items()]
    return Call(f"{_CLAUDE}/converse-stream", body, _EVENT_STREAM, frames)


def _invoke(stream: bool, image: str, pdf: str) -> Call:
    def chunk(content: bytes) -> bytes:
        wrapped = {"bytes": base64.b64encode(content).decode()}
        return _amazon_event("chunk")(json.dumps(wrapped).encode())

    call = _messages(stream, image, pdf)
    body = {name: value for name, value in call.body.items() if name not in ("model", "stream")}
    if not stream:
        return call._replace(path=f"{_CLAUDE}/invoke", body=body)
    frames = [Frame(each.document, chunk) for each in call.frames]
    return Call(f"{_CLAUDE}/invoke-with-response-stream", body, _EVENT_STREAM, frames)


def _ollama(stream: bool, image: str, pdf: str) -> Call:
    call = {"function": {"name": "look", "arguments": {"a": 1}}}
    conversation = [
        {"role": "user", "content": "Hi", "images": [image]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_name": "look", "content": "seen"},
    ]
    body = {"model": "mine", "messages": conversation, "options": {"num_predict": 50}}
    first = {"message": {"role": "assistant", "content": "Hi"}, "done": False}
    last = {"done": True, "done_reason": "stop", "prompt_eval_count": READ, "eval_count": WRITTEN}
    if not stream:
        return Call(
            "/api/chat", body | {"stream": False}, "application/json", [Frame(first | last)]
        )
    frames = [Frame(each, lambda content: content + b"\n") for each in (first, last)]
    return Call("/api/chat", body, "application/x-ndjson", frames)


CALLS = (
    *(_chat, _responses, _stored, _messages, _gemini, _code_assist, _interactions),
    *(_converse, _invoke, _ollama),
)
"""Each takes whether to stream, and an image and a PDF in base 64."""


def _written_by(wire: ModuleType, format: str, stream: bool, **fields: object) -> Call:
    sample = asking(format, stream=stream, **fields)
    model = sample.body.get("model", "gemini-2.5-flash")
    turn = Turn(
        model, ["Hi ", "there"], [("1", "look", {"a": 1})], 1, False, READ, WRITTEN, True, {}, {}
    )
    request = SimpleNamespace(body=sample.body, query={"alt": "sse"})
    if not stream:
        return Call(
            sample.path, sample.body, "application/json", [Frame(wire.whole(turn, request))]
        )
    frames = list(map(_server_sent_event, wire.chunks(turn, request)))
    return Call(sample.path, sample.body, "text/event-stream", frames)


def _server_sent_event(text: str) -> Frame:
    head, brace, rest = text.partition("{")
    if not brace:
        return Frame(None, lambda _: text.encode())
    return Frame(json.loads(brace + rest), lambda content: head.encode() + content + b"\n\n")


def _amazon_event(kind: str) -> Callable[[bytes], bytes]:
    header = b"\x0b:event-type" + struct.pack(">BH", 7, len(kind)) + kind.encode()

    def wrap(payload: bytes) -> bytes:
        prelude = struct.pack(">II", 16 + len(header) + len(payload), len(header))
        message = prelude + zlib.crc32(prelude).to_bytes(4) + header + payload
        return message + zlib.crc32(message).to_bytes(4)

    return wrap


def _turns(field: str, role: str, media: list[Json], call: Json, result: Json) -> list[Json]:
    said = [("user", media), (role, [call]), ("user", [result])]
    return [{"role": speaker, field: parts} for speaker, parts in said]


def _url(media_type: str, data: str) -> str:
    return f"data:{media_type};base64,{data}"
