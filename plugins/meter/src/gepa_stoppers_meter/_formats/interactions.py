"""Google's Interactions API, which keeps a conversation on the server unless told not to."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gepa_stoppers import ToolStep

from .base import Format, Json, Reading, ServerTool, count, extracted, table, tables
from .gemini import SERVER_TOOLS, billed_searches
from .steps import Event, paired, speaker, tool_call, tool_result

_CLIENT_TOOLS = ("function", "computer_use")
_UNDER_WAY = (None, "in_progress", "queued")
_ROLES = {"user_input": "user", "model_output": "model"}
_TOTALS = {
    "total_input_tokens": "promptTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
}
_BY_MODALITY = {
    "input_tokens_by_modality": "promptTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
}
"""Its counts, with the names that `generateContent` has for them."""


class Interactions(Format):
    path = r"/interactions"
    session_fields = ("labels",)
    cap_field = "max_output_tokens"
    conversation_field = "input"

    def is_a_call(self, body: Json) -> bool:
        return "model" in body and "input" in body

    def model(self, path: str, body: Json) -> str:
        return str(body.get("model") or body.get("agent") or "").removeprefix("models/")

    def steps(self, body: Json) -> Iterable[ToolStep]:
        return paired(_tool_events(body))

    def continues(self, body: Json) -> str | None:
        earlier = body.get("continuation_token") or body.get("previous_interaction_id")
        return str(earlier) if earlier else None

    def cap(self, body: Json) -> int | None:
        return super().cap(table(body.get("generation_config")))

    def cache_writes(self, body: Json) -> tuple[str, ...]:
        return ()

    def server_tools(self, body: Json) -> Iterator[ServerTool | str]:
        for tool in tables(body.get("tools")):
            if (kind := str(tool.get("type"))) not in _CLIENT_TOOLS:
                yield SERVER_TOOLS.get(kind) or f"the server-side tool {kind!r}"
        yield from filter(body.get, ("agent", "background", "environment"))
        formats = tables(body.get("response_format")) or [table(body.get("response_format"))]
        asked = str([body.get("response_modalities"), *(each.get("type") for each in formats)])
        yield from (f"{kind} output" for kind in ("audio", "video") if kind in asked.lower())

    def is_queued(self, body: Json) -> bool:
        return bool(body.get("background"))

    def with_cap(self, body: Json, cap: int, fields: tuple[str, ...]) -> Json:
        settings = super().with_cap(table(body.get("generation_config")), cap, fields)
        return {**body, "generation_config": settings}

    def read(self, reading: Reading, document: Json) -> None:
        is_event = "event_type" in document
        interaction = table(document.get("interaction")) if is_event else document
        reading.note(
            id=interaction.get("id"),
            model=interaction.get("model"),
            usage=interaction.get("usage"),
            service_tier=interaction.get("service_tier"),
        )
        status = interaction.get("status") or document.get("status")
        reading.finished |= interaction.get("status") not in _UNDER_WAY
        reading.hit_cap |= status == "incomplete"
        reading.failed |= status == "failed" or "error" in document
        reading.continuation = interaction.get("continuation_token") or reading.continuation
        reading.output = tables(interaction.get("steps")) or _with_event(reading.output, document)

    def usage(self, reading: Reading) -> Mapping[str, Any]:
        usage = reading.usage
        renamed = {name: usage[own] for own, name in _TOTALS.items() if own in usage}
        for own, name in _BY_MODALITY.items():
            renamed[name] = [
                {"modality": str(each.get("modality")).upper(), "tokenCount": each.get("tokens", 0)}
                for each in tables(usage.get(own))
            ]
        tools = tables(usage.get("grounding_tool_count"))
        queries = sum(
            count(it.get("count")) or 0 for it in tools if it.get("type") == "google_search"
        )
        searches = {"web_searches": billed_searches(reading.model, queries)}
        return extracted("google", "default", {"usageMetadata": renamed}) | searches

    def error_event(self, status: int, message: str) -> bytes:
        event = {"event_type": "error", "error": {"code": "gepa_stoppers", "message": message}}
        return f"event: error\ndata: {json.dumps(event)}\n\n".encode()


def _with_event(steps: list[Json], event: Json) -> list[Json]:
    """A stream gives each step as it starts, and may then give a call's arguments in pieces."""
    if step := table(event.get("step")):
        return [*steps, step]
    delta = table(event.get("delta"))
    if not (steps and delta.get("type") == "arguments_delta"):
        return steps
    so_far = steps[-1].get("arguments")
    arguments = f"{so_far if isinstance(so_far, str) else ''}{delta.get('arguments') or ''}"
    return [*steps[:-1], {**steps[-1], "arguments": arguments}]


def _tool_events(body: Json) -> Iterator[Event]:
    for step in tables(body.get("input")):
        if (kind := str(step.get("type"))) == "function_call":
            yield tool_call(step.get("id"), step.get("name"), step.get("arguments"))
        elif kind == "function_result":
            yield tool_result(step.get("call_id"), step.get("result"), failed=step.get("is_error"))
        yield from speaker(step.get("role") or _ROLES.get(kind))
