"""Google's `generateContent`, whose requests may spell each field in either of two ways."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from genai_prices import Usage
from pydantic.alias_generators import to_snake

from .base import Format, Json, Reading, count, table, tables, tier_of

_CLIENT_TOOLS = ("function_declarations", "computer_use")


class GenerateContent(Format):
    provider = "google"

    def model(self, path: str, body: Json) -> str:
        return re.split("[/:]", path)[-2]

    def tier(self, body: Json) -> dict[str, str]:
        return tier_of(service_tier=_get(body, "serviceTier"))

    def cap(self, body: Json) -> int | None:
        return count(_setting(body, "maxOutputTokens"))

    def output_bound(self, body: Json, cap: int) -> int:
        return cap * (count(_setting(body, "candidateCount")) or 1)

    def cap_fields(self, origin: str) -> list[tuple[str, ...]]:
        return [("maxOutputTokens",)]

    def with_cap(self, body: Json, cap: int, fields: tuple[str, ...]) -> Json:
        name = "generation_config" if "generation_config" in body else "generationConfig"
        settings = {**table(body.get(name)), "maxOutputTokens": cap}
        settings.pop("max_output_tokens", None)
        return {**body, name: settings}

    def unbounded(self, body: Json) -> Iterator[str]:
        tools = body.get("tools")
        for tool in tables(tools) or [table(tools)]:
            for kind, options in tool.items():
                if options is not None and to_snake(kind) not in _CLIENT_TOOLS:
                    yield f"the server-side tool {kind!r}"
        modalities = _setting(body, "responseModalities")
        if modalities and str(modalities).upper() != "['TEXT']":
            yield f"the modalities {modalities!r}"

    def read(self, reading: Reading, document: Json) -> None:
        usage = table(document.get("usageMetadata"))
        on_vertex = str(usage.get("trafficType", "")).partition("ON_DEMAND_")[2]
        reading.note(
            id=None,
            model=document.get("modelVersion"),
            usage=usage,
            service_tier=usage.get("serviceTier") or on_vertex or None,
        )
        candidates = tables(document.get("candidates"))
        reasons = [each.get("finishReason") for each in candidates]
        blocked = table(document.get("promptFeedback")).get("blockReason")
        reading.finished |= any(reasons) or bool(blocked)
        reading.hit_cap |= "MAX_TOKENS" in reasons
        reading.failed |= "error" in document
        if any(table(each.get("groundingMetadata")).get("webSearchQueries") for each in candidates):
            reading.usage["grounded"] = 1

    def usage(self, reading: Reading) -> Usage:
        counts = reading.usage
        usage = self._extracted({"usageMetadata": counts}, counts.get("totalTokenCount"))
        return usage + Usage(web_searches=counts.get("grounded"))

    def error(self, status: int, message: str) -> Json:
        return {"error": {"code": status, "message": message, "status": "FAILED_PRECONDITION"}}

    def error_event(self, status: int, message: str) -> bytes:
        return f"data: {json.dumps(self.error(status, message))}\n\n".encode()


def _get(fields: Json, name: str) -> Any:
    return fields.get(name, fields.get(to_snake(name)))


def _setting(body: Json, name: str) -> Any:
    return _get(table(_get(body, "generationConfig")), name)
