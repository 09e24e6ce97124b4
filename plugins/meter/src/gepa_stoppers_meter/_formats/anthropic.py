"""Anthropic's Messages."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from genai_prices import Usage

from .base import Format, Json, Reading, count, table, tables, tier_of

_CLIENT_TOOLS = re.compile(r"custom|(bash|text_editor|computer|memory)_\d+")


class Messages(Format):
    provider = "anthropic"

    def model(self, path: str, body: Json) -> str:
        on_vertex = re.search(r"/models/([^/:]+):", path)
        return on_vertex[1] if on_vertex else super().model(path, body)

    def tier(self, body: Json) -> dict[str, str]:
        return tier_of(speed=body.get("speed"), inference_geo=body.get("inference_geo"))

    def cap(self, body: Json) -> int | None:
        """A cap of 0 fills the cache, and asks for no answer."""
        return 0 if body.get("max_tokens") == 0 else count(body.get("max_tokens"))

    def may_write_cache(self, body: Json) -> bool:
        return '"cache_control"' in json.dumps(body)

    def cap_fields(self, origin: str) -> list[tuple[str, ...]]:
        return [("max_tokens",)]

    def unbounded(self, body: Json) -> Iterator[str]:
        for tool in tables(body.get("tools")):
            if not _CLIENT_TOOLS.fullmatch(kind := str(tool.get("type") or "custom")):
                yield f"the server-side tool {kind!r}"
        yield from filter(body.get, ("mcp_servers", "container", "fallbacks", "compaction"))
        edits = tables(table(body.get("context_management")).get("edits"))
        if any(str(edit.get("type")).startswith("compact") for edit in edits):
            yield "compaction"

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

    def usage(self, reading: Reading) -> Usage:
        usage = super().usage(reading)
        for step in tables(reading.usage.get("iterations")):
            if step.get("type") == "compaction":  # The totals leave these out.
                usage += self._extracted({"usage": step}, None)
        return usage
