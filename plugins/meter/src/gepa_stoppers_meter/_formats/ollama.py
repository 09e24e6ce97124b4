"""Ollama's own API, whose streams are lines of JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from gepa_stoppers import ToolStep

from .base import Format, Json, Reading, count, table, tables
from .steps import Event, paired, speaker, tool_call, tool_result


class Generate(Format):
    path = r"/api/(chat|generate)"
    cap_field = "num_predict"
    keep_alive = b""

    def is_a_call(self, body: Json) -> bool:
        return "model" in body and ("messages" in body or "prompt" in body)

    def is_stream(self, path: str, body: Json) -> bool:
        return body.get("stream") is not False

    def steps(self, body: Json) -> Iterable[ToolStep]:
        return paired(_tool_events(body))

    def cap(self, body: Json) -> int | None:
        return count(table(body.get("options")).get("num_predict"))

    def with_cap(self, body: Json, cap: int, fields: tuple[str, ...]) -> Json:
        return {**body, "options": {**table(body.get("options")), "num_predict": cap}}

    def read(self, reading: Reading, document: Json) -> None:
        read, written = document.get("prompt_eval_count"), document.get("eval_count")
        reading.note(usage={"input_tokens": read, "output_tokens": written})
        reading.finished |= document.get("done") is True or "embeddings" in document
        reading.hit_cap |= document.get("done_reason") == "length"
        reading.failed |= "error" in document

    def error(self, status: int, message: str) -> Json:
        return {"error": message}

    def error_event(self, status: int, message: str) -> bytes:
        return f"{json.dumps(self.error(status, message))}\n".encode()


class Embed(Generate):
    path = r"/api/embed"
    writes = False

    def is_a_call(self, body: Json) -> bool:
        return "model" in body and "input" in body


def _tool_events(body: Json) -> Iterator[Event]:
    """A result is matched by its tool's name."""
    for message in tables(body.get("messages")):
        if message.get("role") == "tool":
            yield tool_result(message.get("tool_name"), message.get("content"))
        yield from speaker(message.get("role"))
        for tool in (table(each.get("function")) for each in tables(message.get("tool_calls"))):
            yield tool_call(tool.get("name"), tool.get("name"), tool.get("arguments"))
