"""OpenAI's Responses."""

from tests.meter.wire import chat
from tests.meter.wire.turn import CREATED, arguments, named_event

PROMPT = ("input", "instructions", "tools")

tools_are_off = chat.tools_are_off
error = chat.error
cap_too_large = chat.cap_too_large


class Freeform(str):
    """The input of a custom tool, which is not JSON."""


def cap(body):
    return "max_output_tokens", body.get("max_output_tokens")


def choices(body):
    return 1


def tool_ids(body):
    items = body["input"] if isinstance(body["input"], list) else []
    return [
        [item["call_id"] for item in items if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    ]


def whole(turn, request):
    body = request.body
    status = "incomplete" if turn.truncated else "completed"
    counts = {
        "input_tokens": turn.read,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": turn.written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": turn.read + turn.written,
    }
    return {
        "id": "resp_loopback",
        "object": "response",
        "created_at": CREATED,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if turn.truncated else None,
        "instructions": body.get("instructions"),
        "max_output_tokens": body.get("max_output_tokens"),
        "model": turn.model,
        "output": list(_items(turn, status)),
        "parallel_tool_calls": body.get("parallel_tool_calls", True),
        "previous_response_id": body.get("previous_response_id"),
        "service_tier": "default",
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
        "usage": None,
        **turn.usage(counts),
        **turn.extra,
    }


def chunks(turn, request):
    for number, (kind, data) in enumerate(_events(turn, whole(turn, request))):
        yield named_event({"type": f"response.{kind}", "sequence_number": number, **data})


def _items(turn, status):
    if turn.text:
        part = {"type": "output_text", "annotations": [], "logprobs": [], "text": turn.text}
        item = {"id": "msg_loopback", "type": "message", "status": status}
        yield item | {"content": [part], "role": "assistant"}
    for call_id, name, given in turn.calls:
        item = {"id": f"fc_{call_id}", "type": "function_call", "status": "completed"}
        if isinstance(given, Freeform):
            item |= {"type": "custom_tool_call", "input": given}
        else:
            item |= {"arguments": arguments(given)}
        yield item | {"call_id": f"call_{call_id}", "name": name}


def _events(turn, response):
    begun = response | {"status": "in_progress", "incomplete_details": None}
    begun |= {"output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(response["output"]):
        is_text = item["type"] == "message"
        empty = (
            item | {"status": "in_progress"} | ({"content": []} if is_text else {"arguments": ""})
        )
        place = {"item_id": item["id"], "output_index": index}
        yield "output_item.added", {"output_index": index, "item": empty}
        if is_text:
            yield from _text_events(turn, item["content"][0], place | {"content_index": 0})
        elif "arguments" in item:
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            yield "function_call_arguments.done", place | {"arguments": item["arguments"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _text_events(turn, part, place):
    yield "content_part.added", place | {"part": part | {"text": ""}}
    for word in turn.words:
        yield "output_text.delta", place | {"delta": word, "logprobs": []}
    yield "output_text.done", place | {"text": turn.text, "logprobs": []}
    yield "content_part.done", place | {"part": part}
