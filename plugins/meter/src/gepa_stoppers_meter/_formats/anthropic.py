"""Anthropic's Messages."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from gepa_stoppers import ToolStep

from .base import (
    CODE,
    FETCH,
    SEARCH,
    TOOL_SEARCH,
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

_CLIENT_TOOLS = re.compile(r"custom|(bash|text_editor|computer|browser|memory|wait)(_toolset)?_\d+")
_SERVER_TOOLS = {
    "web_search": SEARCH._replace(fee=0.01),
    "web_fetch": FETCH,
    "tool_search": TOOL_SEARCH,
    "code_execution": CODE,
}
_HAVE_MAX_USES = ("web_search", "web_fetch")
_COUNTED = ("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config")


class Messages(Format):
    path = r"/messages"
    session_fields: Collection[str] = ("metadata",)

    def is_a_call(self, body: Json) -> bool:
        return "model" in body and "messages" in body

    def steps(self, body: Json) -> Iterable[ToolStep]:
        return paired(_tool_events(body))

    def continues(self, body: Json) -> str | None:
        return str(table(body.get("thread")).get("previous_message_id") or "") or None

    def tier(self, body: Json) -> dict[str, str]:
        return tier_of(speed=body.get("speed"), inference_geo=body.get("inference_geo"))

    def cap(self, body: Json) -> int | None:
        """A cap of 0 fills the cache, and asks for no answer."""
        return 0 if body.get("max_tokens") == 0 else super().cap(body)

    def cache_writes(self, body: Json) -> tuple[str, ...]:
        markers = (
            table(each["cache_control"]) for each in _blocks(body) if each.get("cache_control")
        )
        return tuple(
            {"cache_write_1h" if each.get("ttl") == "1h" else "cache_write" for each in markers}
        )

    def server_tools(self, body: Json) -> Iterator[ServerTool | str]:
        added = (each for each in _blocks(body) if each.get("type") == "tool_addition")
        definitions = [table(table(each.get("tool")).get("definition")) for each in added]
        for tool in (*tables(body.get("tools")), *definitions):
            if not _CLIENT_TOOLS.fullmatch(kind := str(tool.get("type") or "custom")):
                found = next(
                    (it for name, it in _SERVER_TOOLS.items() if kind.startswith(name)), None
                )
                uses = count(tool.get("max_uses"))
                can_be_limited = kind.startswith(_HAVE_MAX_USES) and tool not in definitions
                unknown = f"the server-side tool {kind!r}"
                yield found._replace(uses=uses, can_be_limited=can_be_limited) if found else unknown
        yield from filter(body.get, ("mcp_servers", "fallbacks", "compaction"))
        edits = tables(table(body.get("context_management")).get("edits"))
        if any(str(edit.get("type")).startswith("compact") for edit in edits):
            yield "compaction"

    def has_effects(self, body: Json) -> bool:
        return bool(body.get("container") or body.get("thread"))

    def with_tool_uses(self, body: Json, uses: int) -> Json:
        def limited(tool: Json) -> Json:
            if not str(tool.get("type")).startswith(_HAVE_MAX_USES):
                return tool
            return {**tool, "max_uses": min(uses, count(tool.get("max_uses")) or uses)}

        tools = tables(body.get("tools"))
        return body if (lower := list(map(limited, tools))) == tools else {**body, "tools": lower}

    def counting_request(self, path: str, body: Json) -> tuple[str, Json] | None:
        if not path.endswith("/messages") or self.continues(body):  # It cannot count a thread.
            return None
        return f"{path}/count_tokens", {name: body[name] for name in _COUNTED if name in body}

    def read(self, reading: Reading, document: Json) -> None:
        message = table(document.get("message")) or document
        usage = table(message.get("usage"))
        reading.note(
            id=message.get("id"),
            model=message.get("model"),
            usage=usage,
            speed=usage.get("speed"),
            inference_geo=usage.get("inference_geo"),
            service_tier=usage.get("service_tier"),
        )
        ending = table(document.get("delta")) or document
        reading.finished |= document.get("type") in ("message", "message_stop")
        reading.hit_cap |= ending.get("stop_reason") == "max_tokens"
        reading.failed |= document.get("type") == "error"

    def usage(self, reading: Reading) -> Mapping[str, Any]:
        counts = Counter(extracted("anthropic", "default", {"usage": reading.usage}))
        for step in tables(reading.usage.get("iterations")):
            if step.get("type") == "compaction":  # The totals leave these out.
                counts.update(extracted("anthropic", "default", {"usage": step}))
        return counts


def _blocks(body: Json) -> Iterator[Json]:
    """The request, and each part of it that may have a cache marker."""
    pending = [body]
    while pending:
        yield (node := pending.pop())
        for name in ("system", "tools", "messages", "content"):
            pending += tables(node.get(name))


def _tool_events(body: Json) -> Iterator[Event]:
    for message in tables(body.get("messages")):
        blocks = tables(message.get("content"))
        if not (blocks and blocks[-1].get("type") == "tool_result"):
            yield from speaker(message.get("role"))
        for block in blocks:
            if block.get("type") == "tool_use":
                yield tool_call(block.get("id"), block.get("name"), block.get("input"))
            elif block.get("type") == "tool_result":
                content, failed = block.get("content", ""), block.get("is_error")
                yield tool_result(block.get("tool_use_id"), content, failed=failed)
