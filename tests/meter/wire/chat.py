"""OpenAI's Chat Completions."""

from tests.meter.wire.turn import CREATED, arguments, event

PROMPT = ("messages", "tools")


def cap(body):
    field = "max_tokens" if body.get("max_completion_tokens") is None else "max_completion_tokens"
    return field, body.get(field)


def choices(body):
    return body.get("n") or 1


def tool_ids(body):
    """Those of the conversation's tool calls, and those of its results."""
    messages = body["messages"]
    return (
        [call["id"] for message in messages for call in message.get("tool_calls") or ()],
        [message["tool_call_id"] for message in messages if message["role"] == "tool"],
    )


def tools_are_off(body):
    return body.get("tool_choice") == "none" or not body.get("tools")


def error(status, message, param=None):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    codes = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
    code = "invalid_value" if param else codes.get(status)
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def cap_too_large(field, asked, most, model):
    return (
        f"{field} is too large: {asked}. This model supports at most {most} completion tokens, "
        f"whereas you provided {asked}."
    )


def whole(turn, request):
    message = {"role": "assistant", "content": None if turn.calls and not turn.text else turn.text}
    if turn.calls:
        message["tool_calls"] = [_call(*call) for call in turn.calls]
    message |= {"refusal": None, "annotations": []}
    made = [_choice(index, _finish(turn), message=message) for index in range(turn.choices)]
    return _envelope(turn, "chat.completion", made) | _usage(turn)


def chunks(turn, request):
    asked = (request.body.get("stream_options") or {}).get("include_usage")
    pending = {"usage": None} if asked and turn.shows_usage else {}
    kind = "chat.completion.chunk"
    for delta in _deltas(turn):
        for index in range(turn.choices):
            choice = _choice(index, None if delta else _finish(turn), delta=delta)
            yield event(_envelope(turn, kind, [choice]) | pending)
    if pending:
        yield event(_envelope(turn, kind, []) | _usage(turn))
    yield "data: [DONE]\n\n"


def _deltas(turn):
    yield {"role": "assistant", "content": "", "refusal": None}
    for word in turn.words:
        yield {"content": word}
    for index, (call_id, name, given) in enumerate(turn.calls):
        yield {"tool_calls": [{"index": index} | _call(call_id, name, "")]}
        yield {"tool_calls": [{"index": index, "function": {"arguments": arguments(given)}}]}
    yield {}


def _envelope(turn, kind, made):
    head = {"id": "chatcmpl-loopback", "object": kind, "created": CREATED, "model": turn.model}
    head |= {"service_tier": "default", "system_fingerprint": "fp_loopback"}
    return head | {"choices": made} | turn.extra


def _choice(index, finish, **content):
    return {"index": index, **content, "logprobs": None, "finish_reason": finish}


def _call(call_id, name, given):
    function = {"name": name, "arguments": arguments(given)}
    return {"id": f"call_{call_id}", "type": "function", "function": function}


def _finish(turn):
    if turn.truncated:
        return "length"
    return "tool_calls" if turn.calls else "stop"


def _usage(turn):
    return turn.usage(
        {
            "prompt_tokens": turn.read,
            "completion_tokens": turn.written,
            "total_tokens": turn.read + turn.written,
            "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
        }
    )
