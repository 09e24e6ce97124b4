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
from .steps import Event, paired, speaker, tool_call, tool_result

_INVOKE = r"/invoke(-with-response-stream)?"
_METRICS = "amazon-bedrock-invocationMetrics"
_SYSTEM_TOOLS = {"nova_grounding": SEARCH, "nova_code_interpreter": CODE}
_CAP_PLACES = {
    r"meta\.": ("", "max_gen_len"),
    r"amazon\.titan": ("textGenerationConfig", "maxTokenCount"),
    r"amazon\.": ("inferenceConfig", "maxTokens"),
}
_AT_THE_CAP = re.compile(r"length|max_tokens", re.IGNORECASE)


class _Bedrock(Format):
    keep_alive = b""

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
        return tier_of(service_tier=table(body.get("serviceTier")).get("type"))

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
        tier = table(last.get("serviceTier")).get("type")
        reading.note(usage=last.get("usage"), service_tier=tier)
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

    def __init__(self, maker: str, table_name: str, cap_field: str) -> None:
        self.path = rf"/model/.*{maker}.*{_INVOKE}"
        self.cap_field, self._table_name = cap_field, table_name

    def cap(self, body: Json) -> int | None:
        return super().cap(table(body.get(self._table_name)) if self._table_name else body)

    def with_cap(self, body: Json, cap: int, fields: tuple[str, ...]) -> Json:
        if not self._table_name:
            return super().with_cap(body, cap, fields)
        settings = table(body.get(self._table_name))
        return {**body, self._table_name: super().with_cap(settings, cap, fields)}

    def read(self, reading: Reading, document: Json) -> None:
        reading.note(
            usage=document.get(_METRICS) or {"inputTokenCount": document.get("inputTextTokenCount")}
        )
        for side in ("input", "output"):
            header = reading.headers.get(f"x-amzn-bedrock-{side}-token-count")
            reading.note(usage={f"{side}TokenCount": count(header)})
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


class InvokeEmbeddings(Invoke):
    writes = False


INVOKE_FORMATS = (
    InvokeClaude(),
    InvokeEmbeddings("embed", "", ""),
    *(Invoke(maker, *place) for maker, place in _CAP_PLACES.items()),
    Invoke("", "", "max_tokens"),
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
