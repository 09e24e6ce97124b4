"""Bedrock's Converse and ConverseStream."""

from tests.meter.wire import aws
from tests.meter.wire.turn import arguments

PROMPT = ("messages", "system", "toolConfig")

error = aws.error
cap_too_large = aws.cap_too_large


def cap(body):
    return "maxTokens", body.get("inferenceConfig", {}).get("maxTokens")


def choices(body):
    return 1


def tool_ids(body):
    blocks = [block for message in body["messages"] for block in message["content"]]
    return [
        [block[kind]["toolUseId"] for block in blocks if kind in block]
        for kind in ("toolUse", "toolResult")
    ]


def tools_are_off(body):
    return "toolConfig" not in body


def whole(turn, request):
    content = [{"text": turn.text}] if turn.text else []
    content += [{"toolUse": _use(*named) | {"input": given}} for *named, given in turn.calls]
    message = {"role": "assistant", "content": content}
    return {"output": {"message": message}, "stopReason": _ending(turn), **_metadata(turn)}


def chunks(turn, request):
    return (aws.event(kind, data) for kind, data in events(turn))


def events(turn):
    yield "messageStart", {"role": "assistant"}
    blocks = [(None, [{"text": word} for word in turn.words])] if turn.words else []
    blocks += [
        (_use(*named), [{"toolUse": {"input": arguments(given)}}]) for *named, given in turn.calls
    ]
    for index, (use, deltas) in enumerate(blocks):
        place = {"contentBlockIndex": index}
        if use:
            yield "contentBlockStart", place | {"start": {"toolUse": use}}
        for delta in deltas:
            yield "contentBlockDelta", place | {"delta": delta}
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": _ending(turn)}
    yield "metadata", _metadata(turn)


def _use(call_id, name):
    return {"toolUseId": f"tooluse_{call_id}", "name": name}


def _ending(turn):
    if turn.truncated:
        return "max_tokens"
    return "tool_use" if turn.calls else "end_turn"


def _metadata(turn):
    counts = {"inputTokens": turn.read, "outputTokens": turn.written}
    counts["totalTokens"] = turn.read + turn.written
    return turn.usage(counts) | {"metrics": {"latencyMs": 1}} | turn.extra
