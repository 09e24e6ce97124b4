"""Anthropic's Messages."""

from tests.meter.wire.turn import arguments, named_event

PROMPT = ("messages", "system", "tools")

_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def cap(body):
    return "max_tokens", body.get("max_tokens")


def choices(body):
    return 1


def tool_ids(body):
    contents = [message["content"] for message in body["messages"]]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    return (
        [block["id"] for block in blocks if block["type"] == "tool_use"],
        [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"],
    )


def tools_are_off(body):
    return body.get("tool_choice") == {"type": "none"} or not body.get("tools")


def error(status, message, param=None):
    kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    problem = {"type": kind, "message": message}
    return {"type": "error", "error": problem, "request_id": "req_loopback"}


def cap_too_large(field, asked, most, model):
    return (
        f"{field}: {asked} > {most}, which is the maximum allowed number of output tokens "
        f"for {model}"
    )


def whole(turn, request):
    content = [{"type": "text", "text": turn.text}] if turn.text else []
    for call_id, name, given in turn.calls:
        content.append({"type": "tool_use", "id": f"toolu_{call_id}", "name": name, "input": given})
    ended = "tool_use" if turn.calls else "end_turn"
    counts = {
        "input_tokens": turn.read - turn.stored,
        "cache_creation_input_tokens": turn.stored,
        "cache_read_input_tokens": 0,
        "output_tokens": turn.written,
        "service_tier": "standard",
    }
    return {
        "id": "msg_loopback",
        "type": "message",
        "role": "assistant",
        "model": turn.model,
        "content": content,
        "stop_reason": "max_tokens" if turn.truncated else ended,
        "stop_sequence": None,
        **turn.usage(counts),
        **turn.extra,
    }


def chunks(turn, request):
    return map(named_event, events(turn, whole(turn, request)))


def events(turn, message):
    start = message | {"content": [], "stop_reason": None}
    end = {"delta": {"stop_reason": message["stop_reason"], "stop_sequence": None}}
    if usage := message.get("usage"):
        # The last counts are totals, not increments. Only the first event tells the tier.
        start["usage"] = _without(usage, "server_tool_use") | {"output_tokens": 1}
        end["usage"] = _without(usage, "service_tier", "cache_creation", "inference_geo", "speed")
    yield {"type": "message_start", "message": start}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": word} for word in turn.words]
        else:
            empty = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": arguments(block["input"])}]
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", **end}
    yield {"type": "message_stop"}


def _without(usage, *fields):
    return {field: value for field, value in usage.items() if field not in fields}
