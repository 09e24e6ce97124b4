"""Bedrock's Converse, and its Invoke, whose body is in the format of the model's maker."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from gepa_stoppers import ToolStep

from .. import _event_stream
from .anthropic import Messages
from .base import (
    CODE,
    SEARCH,
    Format,
    Json,
    Reading,
    ServerTool,
    count,
    extracted,
    table,
    tables,
    tier_of,
)
from .openai import Chat
from .steps import Event, paired, speaker, tool_call, tool_result

_INVOKE = r"/invoke(-with-response-stream)?"
_NOT_TEXT = r"stability\.|-canvas|image-generator|rerank"
"""These are billed by the picture or the query, and would reject an output cap."""
_METRICS = "amazon-bedrock-invocationMetrics"
_SYSTEM_TOOLS = {"nova_grounding": SEARCH, "nova_code_interpreter": CODE}
_COUNT_HEADERS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}
_AT_THE_CAP = re.compile(r"length|max_tokens", re.IGNORECASE)


class _Bedrock(Format):
    keep_alive = b""
    kept_headers = ("x-amzn-bedrock-",)

    def is_a_call(self, body: Json) -> bool:
        return True

    def model(self, path: str, body: Json) -> str:
        return unquote(path.partition("/model/")[2].rpartition("/")[0])

    def is_stream(self, path: str, body: Json) -> bool:
        return path.endswith("stream")

    def error(self, status: int, message: str) -> Json:
        kind = "AccessDeniedException" if status == 403 else "ValidationException"
        return {"__type": kind, "message": message}

    def error_event(self, status: int, message: str) -> bytes:
        return _event_stream.exception("validationException", message)


class Converse(_Bedrock):
    path = r"/model/.+/converse(-stream)?"
    session_fields = ("requestMetadata",)
    cap_field = "maxTokens"

    def steps(self, body: Json) -> Iterable[ToolStep]:
        return paired(_tool_events(body))

    def tier(self, body: Json) -> dict[str, str]:
        return tier_of(
            service_tier=table(body.get("serviceTier")).get("type"),
            latency=table(body.get("performanceConfig")).get("latency"),
        )

    def cap(self, body: Json) -> int | None:
        return count(table(body.get("inferenceConfig")).get("maxTokens"))

    def thinking_budget(self, body: Json) -> int:
        return super().thinking_budget(table(body.get("additionalModelRequestFields")))

    def cache_writes(self, body: Json) -> tuple[str, ...]:
        contents = (each.get("content") for each in tables(body.get("messages")))
        lists = (body.get("system"), table(body.get("toolConfig")).get("tools"), *contents)
        points = [
            table(it["cachePoint"]) for each in lists for it in tables(each) if "cachePoint" in it
        ]
        return tuple(
            {"cache_write_1h" if it.get("ttl") == "1h" else "cache_write" for it in points}
        )

    def server_tools(self, body: Json) -> Iterator[ServerTool | str]:
        for tool in tables(table(body.get("toolConfig")).get("tools")):
            if name := str(table(tool.get("systemTool")).get("name", "")):
                yield _SYSTEM_TOOLS.get(name) or f"the server-side tool {name!r}"
        yield from filter(body.get, ["promptVariables"])  # Of a stored prompt.

    def with_cap(self, body: Json, cap: int, fields: tuple[str, ...]) -> Json:
        return {**body, "inferenceConfig": {**table(body.get("inferenceConfig")), "maxTokens": cap}}

    def read(self, reading: Reading, document: Json) -> None:
        """A stream says why it stopped in one event, and what it used in the next."""
        last = table(document.get("metadata")) or document
        reading.note(usage=last.get("usage"), **self.tier(last))
        reason = (table(document.get("messageStop")) or document).get("stopReason")
        reading.finished |= "metadata" in document or "stopReason" in document
        reading.hit_cap |= reason == "max_tokens"
        reading.failed |= "error" in document

    def usage(self, reading: Reading) -> Mapping[str, Any]:
        return extracted("aws", "default", {"usage": reading.usage})


class InvokeClaude(_Bedrock, Messages):
    path = rf"/model/.*anthropic\..*{_INVOKE}"

    def read(self, reading: Reading, document: Json) -> None:
        super().read(reading, document)
        reading.model = None  # It names Anthropic's own model, which has another price.
        reading.failed |= "error" in document


class Invoke(_Bedrock):
    """Any other maker's model. Bedrock adds the counts to whatever that replies."""

    def __init__(self, model: str, *cap_names: str, cap_table: str = "") -> None:
        """`model` is a regular expression for a part of its id."""
        self.path = rf"/model/(?!.*({_NOT_TEXT})).*{model}.*{_INVOKE}"
        self.cap_field = cap_names[0] if cap_names else ""
        self._cap_names, self._cap_table = cap_names, cap_table

    def cap(self, body: Json) -> int | None:
        caps = (count(self._settings(body).get(name)) for name in self._cap_names)
        return max(filter(None, caps), default=None)

    def with_cap(self, body: Json, cap: int, fields: tuple[str, ...]) -> Json:
        """Under the name that the request has for it, if the model takes several."""
        settings = self._settings(body)
        names = [name for name in self._cap_names if name in settings] or fields
        capped = {**settings, **dict.fromkeys(names, cap)}
        return {**body, self._cap_table: capped} if self._cap_table else capped

    def read(self, reading: Reading, document: Json) -> None:
        reading.note(
            usage=document.get(_METRICS) or {"inputTokenCount": document.get("inputTextTokenCount")}
        )
        counts = {name: count(reading.headers.get(it)) for name, it in _COUNT_HEADERS.items()}
        reading.note(usage=counts)
        answers = [document, table(document.get("messageStop"))]
        answers += [
            each
            for name in ("choices", "outputs", "results")
            for each in tables(document.get(name))
        ]
        reasons = (
            str(value) for each in answers for name, value in each.items() if "eason" in name
        )
        reading.hit_cap |= any(map(_AT_THE_CAP.fullmatch, reasons))
        reading.failed |= "error" in document
        reading.finished |= _METRICS in document or "json" in reading.headers.get(
            "content-type", ""
        )

    def usage(self, reading: Reading) -> Mapping[str, Any]:
        counts = {key.replace("TokenCount", "Tokens"): it for key, it in reading.usage.items()}
        return extracted("aws", "default", {"usage": {"outputTokens": 0} | counts})

    def _settings(self, body: Json) -> Json:
        return table(body.get(self._cap_table)) if self._cap_table else body


class InvokeEmbeddings(Invoke):
    writes = False


class InvokeText(Invoke):
    """Llama and Titan, which take a prompt."""

    def default_cap(self, *, is_own_host: bool) -> int | None:
        return 512


class InvokeNova(Invoke, Converse):
    """Its requests are those of Converse."""


class InvokeChat(Invoke):
    """Most of the other makers take the requests of Chat Completions."""

    def steps(self, body: Json) -> Iterable[ToolStep]:
        return Chat().steps(body)

    def output_bound(self, body: Json, cap: int) -> int:
        return Chat().output_bound(body, cap)


INVOKE_FORMATS = (
    InvokeClaude(),
    InvokeEmbeddings("embed"),
    InvokeText(r"meta\.", "max_gen_len"),
    InvokeText(r"amazon\.titan", "maxTokenCount", cap_table="textGenerationConfig"),
    InvokeNova(r"amazon\.", "maxTokens", "max_new_tokens", cap_table="inferenceConfig"),
    InvokeChat("", "max_tokens", "max_completion_tokens"),
)


def _tool_events(body: Json) -> Iterator[Event]:
    for message in tables(body.get("messages")):
        blocks = tables(message.get("content"))
        if not (blocks and "toolResult" in blocks[-1]):
            yield from speaker(message.get("role"))
        for block in blocks:
            if call := table(block.get("toolUse")):
                yield tool_call(call.get("toolUseId"), call.get("name"), call.get("input"))
            elif result := table(block.get("toolResult")):
                failed = result.get("status") == "error"
                yield tool_result(result.get("toolUseId"), result.get("content"), failed=failed)
