"""Google's `generateContent` and embeddings, whose requests may spell a field in two ways."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic.alias_generators import to_snake

from gepa_stoppers import ToolStep

from .base import (
    CODE,
    FETCH,
    FILE_SEARCH,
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

_CLIENT_TOOLS = ("function_declarations", "computer_use")
SERVER_TOOLS = {
    "google_search": SEARCH,
    "google_search_retrieval": SEARCH,
    "url_context": FETCH,
    "file_search": FILE_SEARCH,
    "code_execution": CODE,
}
_USUAL_TRAFFIC = ("ON_DEMAND", "PROVISIONED_THROUGHPUT")


class _Google(Format):
    def is_a_call(self, body: Json) -> bool:
        return True

    def model(self, path: str, body: Json) -> str:
        return re.split("[/:]", path)[-2]

    def cache_writes(self, body: Json) -> tuple[str, ...]:
        return ()

    def error(self, status: int, message: str) -> Json:
        kind = "PERMISSION_DENIED" if status == 403 else "FAILED_PRECONDITION"
        return {"error": {"code": status, "message": message, "status": kind}}


class GenerateContent(_Google):
    path = r"/[^/]+:(streamG|g)enerateContent"
    operation = "generate_content"
    session_fields = ("labels", "session_id")
    cap_field = "maxOutputTokens"
    conversation_field = "contents"
    keep_alive = b"\n"  # Google's Python SDK takes a comment for the start of an error.

    def is_stream(self, path: str, body: Json) -> bool:
        return ":stream" in path

    def steps(self, body: Json) -> Iterable[ToolStep]:
        return paired(_tool_events(body))

    def continues(self, body: Json) -> str | None:
        return str(_get(body, "continuationToken") or "") or None

    def without_session(self, body: Json) -> Json:
        """Gemini CLI makes up ids for tool calls, with the time in them. They become numbers."""
        numbers: dict[str, int] = {}

        def renumbered(part: Json) -> Json:
            for name in ("functionCall", "functionResponse"):
                if (given := table(part.get(name)).get("id")) is not None:
                    number = numbers.setdefault(str(given), len(numbers))
                    return {**part, name: {**part[name], "id": number}}
            return part

        plain = dict(super().without_session(body))
        if contents := tables(body.get("contents")):
            plain["contents"] = [
                {**each, "parts": list(map(renumbered, parts))}
                if (parts := tables(each.get("parts")))
                else each
                for each in contents
            ]
        return plain

    def tier(self, body: Json) -> dict[str, str]:
        return tier_of(service_tier=_get(body, "serviceTier"))

    def cap(self, body: Json) -> int | None:
        return count(_setting(body, "maxOutputTokens"))

    def thinking_budget(self, body: Json) -> int:
        return count(_get(table(_setting(body, "thinkingConfig")), "thinkingBudget")) or 0

    def output_bound(self, body: Json, cap: int) -> int:
        return cap * (count(_setting(body, "candidateCount")) or 1)

    def server_tools(self, body: Json) -> Iterator[ServerTool | str]:
        tools = body.get("tools")
        for tool in tables(tools) or [table(tools)]:
            for kind, options in tool.items():
                if options is not None and to_snake(kind) not in _CLIENT_TOOLS:
                    yield SERVER_TOOLS.get(to_snake(kind)) or f"the server-side tool {kind!r}"
        # Pictures are billed as output tokens, and so are under the cap.
        modalities = _setting(body, "responseModalities")
        if "AUDIO" in str(modalities).upper():
            yield f"the modalities {modalities!r}"

    def with_cap(self, body: Json, cap: int, fields: tuple[str, ...]) -> Json:
        name = "generation_config" if "generation_config" in body else "generationConfig"
        settings = {**table(body.get(name)), "maxOutputTokens": cap}
        settings.pop("max_output_tokens", None)
        return {**body, name: settings}

    def counting_request(self, path: str, body: Json) -> tuple[str, Json] | None:
        is_on_vertex = "/publishers/" in path
        if self.continues(body) or (is_on_vertex and _get(body, "cachedContent")):
            return None  # The count would leave out what the server has stored.
        counting = f"{path.rpartition(':')[0]}:countTokens"
        if is_on_vertex:  # It takes the fields themselves, and only these.
            names = ("contents", "system_instruction", "tools")
            return counting, {key: value for key, value in body.items() if to_snake(key) in names}
        request = {**body, "model": f"models/{self.model(path, body)}"}
        return counting, {"generateContentRequest": request}

    def counted(self, reply: Json) -> int | None:
        return count(reply.get("totalTokens"))

    def read(self, reading: Reading, document: Json) -> None:
        usage = table(document.get("usageMetadata"))
        traffic = str(usage.get("trafficType", ""))
        on_vertex = "standard" if traffic in _USUAL_TRAFFIC else traffic.partition("ON_DEMAND_")[2]
        reading.note(
            id=document.get("responseId"),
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
        for each in candidates:
            reading.searches |= set(_queries(each))
            reading.continuation = each.get("continuationToken") or reading.continuation

    def usage(self, reading: Reading) -> Mapping[str, Any]:
        usage = reading.usage
        others = {
            "total_tokens": usage.get("totalTokenCount"),
            "web_searches": billed_searches(reading.model, len(reading.searches)),
        }
        return extracted("google", "default", {"usageMetadata": usage}) | others

    def error_event(self, status: int, message: str) -> bytes:
        return f"data: {json.dumps(self.error(status, message))}\n\n".encode()


class WrappedGenerateContent(GenerateContent):
    """Code Assist's, in which the request and the reply are each inside another object."""

    path = r"/v1internal:(streamG|g)enerateContent"

    def unwrapped(self, body: Json) -> Json:
        return {**table(body.get("request")), "model": body.get("model")}

    def wrapped(self, body: Json, original: Json) -> Json:
        return {**original, "request": {key: it for key, it in body.items() if key != "model"}}

    def model(self, path: str, body: Json) -> str:
        return str(body.get("model") or "")

    def counting_request(self, path: str, body: Json) -> tuple[str, Json] | None:
        return None

    def read(self, reading: Reading, document: Json) -> None:
        super().read(reading, table(document.get("response")) or document)


class EmbedContent(_Google):
    path = r"/[^/]+:(embedContent|batchEmbedContents)|/[^/]*embedding[^/]*:predict"
    writes = False
    conversation_field = "requests"

    def read(self, reading: Reading, document: Json) -> None:
        reading.note(usage=document.get("usageMetadata"))
        predictions = (
            table(each.get("embeddings")) for each in tables(document.get("predictions"))
        )
        if sizes := [
            count(table(each.get("statistics")).get("token_count")) for each in predictions
        ]:
            reading.usage["promptTokenCount"] = sum(filter(None, sizes))
        reading.finished = "error" not in document

    def usage(self, reading: Reading) -> Mapping[str, Any]:
        return extracted("google", "default", {"usageMetadata": reading.usage})


def billed_searches(model: str | None, queries: int) -> int | None:
    """Models before Gemini 3 are billed once for a prompt, however many queries it takes."""
    return (min(1, queries) if re.search(r"gemini-[12]\b", model or "") else queries) or None


def _queries(candidate: Json) -> Iterator[str]:
    """A reply that goes on to call a function shows its searches only as parts."""
    parts = tables(table(candidate.get("content")).get("parts"))
    calls = (table(part.get("toolCall")) for part in parts)
    searches = (it for it in calls if it.get("toolType") == "GOOGLE_SEARCH_WEB")
    lists = [table(each.get("args")).get("queries") for each in searches]
    lists.append(table(candidate.get("groundingMetadata")).get("webSearchQueries"))
    return (str(query) for each in lists if isinstance(each, list) for query in each if query)


def _tool_events(body: Json) -> Iterator[Event]:
    """Only some models give a call an id. A result is otherwise matched by its tool's name."""
    for content in tables(body.get("contents")):
        parts = tables(content.get("parts"))
        if not (parts and _get(parts[-1], "functionResponse")):
            yield from speaker(content.get("role"))
        for part in parts:
            if call := table(_get(part, "functionCall")):
                yield tool_call(
                    call.get("id") or call.get("name"), call.get("name"), call.get("args")
                )
            elif result := table(_get(part, "functionResponse")):
                said = table(result.get("response"))
                text = next(iter(said.values())) if len(said) == 1 else [{"json": said}]
                yield tool_result(
                    result.get("id") or result.get("name"), text, failed="error" in said
                )


def _get(fields: Json, name: str) -> Any:
    return fields.get(name, fields.get(to_snake(name)))


def _setting(body: Json, name: str) -> Any:
    return _get(table(_get(body, "generationConfig")), name)
