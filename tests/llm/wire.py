"""How each provider writes a reply, whole and streamed, and where a request keeps its parts."""

import json
from dataclasses import dataclass


@dataclass
class Turn:
    """A reply as the server has decided and billed it."""

    model: str
    words: list
    calls: list
    truncated: bool
    usage: tuple | None
    """Input tokens, those of them written to a cache, and output tokens."""

    @property
    def text(self):
        return "".join(self.words)


def _event(data, named=False):
    return (f"event: {data['type']}\n" if named else "") + f"data: {json.dumps(data)}\n\n"


class OpenAI:
    @staticmethod
    def cap(body):
        return body.get("max_completion_tokens") or body.get("max_tokens")

    @staticmethod
    def pairs(body):
        """The ids of the tool calls in a request, and those of its tool results."""
        messages = body["messages"]
        return (
            [call["id"] for message in messages for call in message.get("tool_calls", ())],
            [message["tool_call_id"] for message in messages if message["role"] == "tool"],
        )

    @staticmethod
    def tools_are_off(body):
        return body.get("tool_choice") == "none" or not body.get("tools")

    @classmethod
    def whole(cls, turn):
        message = {"role": "assistant", "content": turn.text or None, **cls._calls(turn)}
        return cls._envelope(turn, "chat.completion", message=message, **cls._finish(turn)) | (
            cls._usage(turn)
        )

    @classmethod
    def events(cls, turn):
        kind = "chat.completion.chunk"
        for delta in [{"content": word} for word in turn.words] + [cls._calls(turn)]:
            yield _event(cls._envelope(turn, kind, delta=delta))
        yield _event(cls._envelope(turn, kind, delta={}, **cls._finish(turn)))
        yield _event(cls._envelope(turn, kind) | {"choices": []} | cls._usage(turn))
        yield "data: [DONE]\n\n"

    @staticmethod
    def _envelope(turn, kind, **choice):
        choices = [{"index": 0, **choice}]
        return {"id": "r", "object": kind, "created": 1, "model": turn.model, "choices": choices}

    @staticmethod
    def _calls(turn):
        calls = [
            {
                "index": index,
                "id": call_id,
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": given if isinstance(given, str) else json.dumps(given),
                },
            }
            for index, (call_id, name, given) in enumerate(turn.calls)
        ]
        return {"tool_calls": calls} if calls else {}

    @staticmethod
    def _finish(turn):
        ended = "tool_calls" if turn.calls else "stop"
        return {"finish_reason": "length" if turn.truncated else ended}

    @staticmethod
    def _usage(turn):
        if turn.usage is None:
            return {}
        read, _, written = turn.usage
        counts = {"prompt_tokens": read, "completion_tokens": written}
        return {"usage": counts | {"total_tokens": read + written}}


class OpenAIResponses:
    tools_are_off = staticmethod(OpenAI.tools_are_off)

    @staticmethod
    def cap(body):
        return body.get("max_output_tokens")

    @staticmethod
    def pairs(body):
        return tuple(
            [item["call_id"] for item in body["input"] if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )

    @staticmethod
    def whole(turn):
        output = [
            {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
            | {"arguments": json.dumps(given)}
            for call_id, name, given in turn.calls
        ]
        if turn.text:
            content = [{"type": "output_text", "text": turn.text, "annotations": []}]
            output.append({"type": "message", "id": "m", "role": "assistant", "content": content})
        usage = {"input_tokens": turn.usage[0], "output_tokens": turn.usage[2]}
        response = {"id": "r", "object": "response", "created_at": 1, "model": turn.model}
        return response | {"status": "completed", "output": output, "usage": usage}

    @classmethod
    def events(cls, turn):
        whole = cls.whole(turn)
        begun = whole | {"status": "in_progress", "output": [], "usage": None}
        events = [("created", {"response": begun})]
        events += [
            ("output_item.added", {"output_index": index, "item": item})
            for index, item in enumerate(whole["output"][: len(turn.calls)])
        ]
        place = {"item_id": "m", "output_index": len(turn.calls), "content_index": 0}
        events += [("output_text.delta", {"delta": word, **place}) for word in turn.words]
        events.append(("completed", {"response": whole}))
        return (_event({"type": f"response.{kind}", **data}, named=True) for kind, data in events)


class Anthropic:
    @staticmethod
    def cap(body):
        return body["max_tokens"]

    @staticmethod
    def pairs(body):
        blocks = [block for message in body["messages"] for block in message["content"]]
        return (
            [block["id"] for block in blocks if block["type"] == "tool_use"],
            [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"],
        )

    @staticmethod
    def tools_are_off(body):
        return body.get("tool_choice") == {"type": "none"} or not body.get("tools")

    @staticmethod
    def whole(turn):
        content = [{"type": "text", "text": turn.text}] if turn.text else []
        for call_id, name, given in turn.calls:
            content.append({"type": "tool_use", "id": call_id, "name": name, "input": given})
        ended = "tool_use" if turn.calls else "end_turn"
        message = {"id": "r", "type": "message", "role": "assistant", "model": turn.model}
        message |= {"content": content, "stop_reason": "max_tokens" if turn.truncated else ended}
        if turn.usage is not None:
            read, cached, written = turn.usage
            message["usage"] = {
                "input_tokens": read - cached,
                "cache_creation_input_tokens": cached,
                "output_tokens": written,
            }
        return message

    @classmethod
    def events(cls, turn):
        return (_event(data, named=True) for data in cls._events(turn))

    @classmethod
    def _events(cls, turn):
        whole = cls.whole(turn)
        start, end = whole | {"content": [], "stop_reason": None}, {}
        if "usage" in whole:
            start["usage"] = whole["usage"] | {"output_tokens": 1}
            end["usage"] = {"output_tokens": whole["usage"]["output_tokens"]}
        yield {"type": "message_start", "message": start}
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty = block | {"text": ""}
                deltas = [{"type": "text_delta", "text": word} for word in turn.words]
            else:
                empty = block | {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, **end}
        yield {"type": "message_stop"}


class Google:
    @staticmethod
    def cap(body):
        return body.get("generationConfig", {}).get("maxOutputTokens")

    @staticmethod
    def pairs(body):
        parts = [part for content in body["contents"] for part in content["parts"]]
        return tuple(
            [part[kind]["id"] for part in parts if kind in part]
            for kind in ("functionCall", "functionResponse")
        )

    @staticmethod
    def tools_are_off(body):
        mode = body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
        return mode == "NONE" or not body.get("tools")

    @classmethod
    def whole(cls, turn):
        return cls._last(turn, turn.text)

    @classmethod
    def events(cls, turn):
        for count, word in enumerate(turn.words):
            yield _event(cls._chunk(turn, [{"text": word}], count))
        yield _event(cls._last(turn, ""))

    @classmethod
    def _last(cls, turn, text):
        parts = [{"text": text}]
        for call_id, name, given in turn.calls:
            parts.append({"functionCall": {"id": call_id, "name": name, "args": given}})
        ended = "MAX_TOKENS" if turn.truncated else "STOP"
        return cls._chunk(turn, parts, turn.usage and turn.usage[2], finishReason=ended)

    @staticmethod
    def _chunk(turn, parts, written, **candidate):
        candidates = [{"content": {"role": "model", "parts": parts}, **candidate}]
        chunk = {"candidates": candidates, "modelVersion": turn.model}
        if turn.usage is not None:
            # Gemini counts thoughts apart from the answer, and bills both as output.
            chunk["usageMetadata"] = {
                "promptTokenCount": turn.usage[0],
                "candidatesTokenCount": written - written // 2,
                "thoughtsTokenCount": written // 2,
                "totalTokenCount": turn.usage[0] + written,
            }
        return chunk
