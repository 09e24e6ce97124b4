"""Gemini's generateContent. It takes a request's fields in camel case or in snake case."""

from tests.meter.wire.turn import compact

PROMPT = ("contents", "systemInstruction", "system_instruction", "tools")

_ERRORS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def cap(body):
    return "maxOutputTokens", _setting(body, "maxOutputTokens", "max_output_tokens")


def choices(body):
    return _setting(body, "candidateCount", "candidate_count") or 1


def tool_ids(body):
    """Its calls need no ids, so they are told by their names."""
    parts = [part for content in body["contents"] for part in content["parts"]]
    return [
        [part[kind]["name"] for part in parts if kind in part]
        for kind in ("functionCall", "functionResponse")
    ]


def tools_are_off(body):
    mode = body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
    return mode == "NONE" or not body.get("tools")


def error(status, message, param=None):
    kind = _ERRORS.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": kind}}


def cap_too_large(field, asked, most, model):
    return (
        f"Unable to submit request because it has a {field} value of {asked} but the supported "
        f"range is from 1 (inclusive) to {most + 1} (exclusive). Update the value and try again."
    )


def whole(turn, request):
    return _last(turn, turn.text)


def chunks(turn, request):
    parts = [
        _response(turn, [{"text": word}], count * turn.choices)
        for count, word in enumerate(turn.words[:-1], 1)
    ]
    parts.append(_last(turn, "".join(turn.words[-1:])))
    if request.query.get("alt") == "sse":
        return [f"data: {compact(part)}\r\n\r\n" for part in parts]
    return [(",\r\n" if n else "[") + compact(part) for n, part in enumerate(parts)] + ["]"]


def _setting(body, camel, snake):
    config = body.get("generationConfig") or body.get("generation_config") or {}
    return config.get(camel, config.get(snake))


def _last(turn, text):
    parts = [{"text": text}] if text or not turn.calls else []
    parts += [{"functionCall": {"name": name, "args": given}} for _, name, given in turn.calls]
    ended = "MAX_TOKENS" if turn.truncated else "STOP"
    return _response(turn, parts, turn.written, finishReason=ended)


def _response(turn, parts, written, **ending):
    candidate = {"content": {"parts": parts, "role": "model"}, **ending}
    counts = {
        "promptTokenCount": turn.read,
        "candidatesTokenCount": written,
        "totalTokenCount": turn.read + written,
        "promptTokensDetails": [{"modality": "TEXT", "tokenCount": turn.read}],
    }
    return {
        "candidates": [candidate | {"index": index} for index in range(turn.choices)],
        **turn.usage(counts, "usageMetadata"),
        "modelVersion": turn.model,
        "responseId": "loopback",
        **turn.extra,
    }
