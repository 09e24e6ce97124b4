"""OpenAI's Chat Completions, Responses, completions and embeddings, which many servers speak."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gepa_stoppers import ToolStep

from .base import (
    CODE,
    CODE_CONTAINER_FEE,
    FETCH,
    FILE_SEARCH,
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
)
from .steps import Event, paired, speaker, tool_call, tool_result

_CLIENT_TOOLS = re.compile(r"function|custom|namespace|local_shell|apply_patch|computer\w*")
_SERVER_TOOLS = {
    r"(openrouter:)?(web|x|browser)_search\w*": SEARCH,
    r"(openrouter:)?web_fetch": FETCH,
    r"file_search": FILE_SEARCH,
    r"tool_search": TOOL_SEARCH,
    r"code_interpreter|code_execution|shell": CODE._replace(fee=CODE_CONTAINER_FEE),
}
_PRO_MODE = ServerTool("pro mode", 1_000, uses=4)
"""The model makes several passes, and each is billed."""
_CHARGED_CALLS = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
_FREE = ("open_page", "find", "find_in_page")
"""What a search tool does besides searching."""
_SEARCH_FIELDS = ("web_search_options", "search_parameters", "enable_search")
"""Of OpenAI, xAI and Alibaba."""
_SEARCH_MODEL = re.compile(r"-search-(preview|api)|:online$|(^|/)(sonar(?!-deep)|compound)")
_SEARCH_FEES = {"-search-preview": 0.025, "-search-api": 0.01}
"""For each call to one of OpenAI's search models."""
_CAP_FIELDS = ("max_completion_tokens", "max_tokens")
_CLIENT_CALLS = (
    *("function_call", "custom_tool_call", "local_shell_call", "shell_call"),
    *("apply_patch_call", "computer_call"),
)
_OF_A_SESSIONS_ITEM = ("id", "internal_chat_message_metadata_passthrough")
"""Fields of an input item that differ on a rerun. Codex puts a time and an id in the second."""
_LEAST_COMPACTION_CAP = 20_000
"""OpenAI rejects a lower one."""
_SERVED_MODEL = "x-ms-served-model"
"""In Azure's replies to Responses, the body has only the deployment's name."""
_TICKS_IN_A_DOLLAR = 10**10


class _OpenAI(Format):
    flavor: str
    kept_headers = (_SERVED_MODEL,)
    session_fields = (
        *("metadata", "client_metadata", "prompt_cache_key"),
        *("session_id", "user", "safety_identifier"),
    )

    def cache_writes(self, body: Json) -> tuple[str, ...]:
        is_long = table(body.get("prompt_cache_options")).get("ttl") == "12h"
        # A gateway passes Anthropic's markers on.
        marked = (
            part for each in tables(body.get("messages")) for part in tables(each.get("content"))
        )
        is_an_hour = any(table(part.get("cache_control")).get("ttl") == "1h" for part in marked)
        return ("cache_write", *["cache_write_12h"] * is_long, *["cache_write_1h"] * is_an_hour)

    def read(self, reading: Reading, document: Json) -> None:
        reading.note(
            id=document.get("id"),
            model=reading.headers.get(_SERVED_MODEL) or document.get("model"),
            usage=document.get("usage") or table(document.get("x_groq")).get("usage"),
            service_tier=document.get("service_tier"),
        )
        reading.cost = _stated_cost(reading.usage)
        reading.failed |= bool(document.get("error"))

    def usage(self, reading: Reading) -> Mapping[str, Any]:
        usage = reading.usage
        details = table(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
        lifetimes = table(details.get("cache_write_tokens_details"))
        others = {
            "cache_read_tokens": usage.get("prompt_cache_hit_tokens"),  # DeepSeek's.
            "cache_write_tokens": details.get("cache_write_tokens"),
            "cache_write_12h_tokens": lifetimes.get("ttl_12h_tokens"),
            "total_tokens": usage.get("total_tokens"),
        }
        return others | extracted("openai", self.flavor, {"usage": usage})


class Chat(_OpenAI):
    path = r"/chat/completions"
    flavor = "chat"

    def is_a_call(self, body: Json) -> bool:
        return True

    def steps(self, body: Json) -> Iterable[ToolStep]:
        return paired(_chat_events(body))

    def cap(self, body: Json) -> int | None:
        caps = (count(body.get(name)) for name in (*_CAP_FIELDS, "n_predict"))
        return max(filter(None, caps), default=None)

    def is_cap_heeded(self, body: Json, *, is_own_host: bool) -> bool:
        """DeepSeek and Ollama, among others, read only `max_tokens`."""
        is_openais = is_own_host or re.match(r"(openai/)?(gpt-(?!oss)|o\d)", self.model("", body))
        return bool(is_openais or count(body.get("max_tokens")))

    def thinking_budget(self, body: Json) -> int:
        on_openrouter = count(table(body.get("reasoning")).get("max_tokens"))
        return super().thinking_budget(body) or on_openrouter or 0

    def output_bound(self, body: Json, cap: int) -> int:
        # Predicted tokens are billed as output even when they are rejected.
        predicted = len(json.dumps(body["prediction"])) if body.get("prediction") else 0
        return (cap + predicted) * max(count(body.get("n")) or 1, count(body.get("best_of")) or 1)

    def server_tools(self, body: Json) -> Iterator[ServerTool | str]:
        yield from _server_tools(tables(body.get("tools")))
        plugins = [each.get("id") for each in tables(body.get("plugins"))]
        is_asked = any(body.get(name) not in (None, False) for name in _SEARCH_FIELDS)
        if is_asked or "web" in plugins or _SEARCH_MODEL.search(model := self.model("", body)):
            yield SEARCH
        elif "deep-research" in model or "@preset/" in model:
            yield f"the model {model!r}"
        yield from (f"the plugin {each!r}" for each in plugins if each != "web")
        # OpenRouter's other models and stored settings, and proxies that pass Anthropic's on.
        yield from filter(body.get, ("models", "preset", "mcp_servers"))
        if (modalities := body.get("modalities")) not in (None, ["text"]):
            yield f"the modalities {modalities!r}"

    def cap_fields(self, *, is_own_host: bool) -> list[tuple[str, ...]]:
        """OpenAI's reasoning models reject the old field, and many servers ignore the new one."""
        each: list[tuple[str, ...]] = [(name,) for name in _CAP_FIELDS]
        return each if is_own_host else [_CAP_FIELDS, *each]

    def with_cap(self, body: Json, cap: int, fields: tuple[str, ...]) -> Json:
        others = {name: value for name, value in body.items() if name not in _CAP_FIELDS}
        return super().with_cap(others, cap, (*fields, *body.keys() & {"n_predict"}))

    def asking_for_usage(self, body: Json) -> Json | None:
        options = table(body.get("stream_options"))
        if not body.get("stream") or options.get("include_usage"):
            return None
        return {**body, "stream_options": {**options, "include_usage": True}}

    def read(self, reading: Reading, document: Json) -> None:
        super().read(reading, document)
        reasons = [choice.get("finish_reason") for choice in tables(document.get("choices"))]
        reading.finished |= any(reasons) or document.get("object") == "chat.completion"
        reading.hit_cap |= "length" in reasons
        reading.may_hide_a_cut |= "tool_calls" in reasons  # As vLLM's does.
        reading.fee = sum(fee for end, fee in _SEARCH_FEES.items() if end in (reading.model or ""))
        reading.failed |= "error" in reasons
        for choice in tables(document.get("choices")):
            note = (
                reading.open_answers.discard
                if choice.get("finish_reason")
                else reading.open_answers.add
            )
            note(str(choice.get("index")))

    def ends_stream(self, data: str, reading: Reading) -> bool:
        """Many programs leave at the finish reason, which comes before the usage."""
        reading.finished |= data == "[DONE]"
        return data == "[DONE]" or (reading.finished and not reading.open_answers)


class Completions(Chat):
    path = r"(?<!/chat)/completions"
    operation = "text_completion"
    conversation_field = "prompt"

    def is_a_call(self, body: Json) -> bool:
        return "model" in body and "prompt" in body

    def default_cap(self, *, is_own_host: bool) -> int | None:
        return 16 if is_own_host else None

    def prompts(self, body: Json) -> int:
        prompts = body.get("prompt")
        is_a_batch = isinstance(prompts, list) and not all(isinstance(it, int) for it in prompts)
        return len(body["prompt"]) if is_a_batch else 1

    def output_bound(self, body: Json, cap: int) -> int:
        return super().output_bound(body, cap) * self.prompts(body)

    def cap_fields(self, *, is_own_host: bool) -> list[tuple[str, ...]]:
        return [("max_tokens",)]


class Responses(_OpenAI):
    path = r"/responses"
    flavor = "responses"
    cap_field = "max_output_tokens"
    conversation_field = "input"

    def is_a_call(self, body: Json) -> bool:
        return "model" in body and "input" in body

    def steps(self, body: Json) -> Iterable[ToolStep]:
        return paired(_response_events(body))

    def continues(self, body: Json) -> str | None:
        stored = table(body.get("conversation")).get("id") or body.get("conversation")
        return str(stored) if stored else super().continues(body)

    def without_session(self, body: Json) -> Json:
        """Some clients make up an id for each item. An id by itself refers to a stored item."""
        plain = dict(super().without_session(body))
        if items := tables(body.get("input")):
            plain["input"] = [
                {key: it for key, it in item.items() if key not in _OF_A_SESSIONS_ITEM}
                if item.keys() - {"id", "type"}
                else item
                for item in items
            ]
        return plain

    def thinking_budget(self, body: Json) -> int:
        kinds = (item.get("type") for item in tables(body.get("input")))
        return _LEAST_COMPACTION_CAP if "compaction_trigger" in kinds else 0

    def server_tools(self, body: Json) -> Iterator[ServerTool | str]:
        tools, items = tables(body.get("tools")), tables(body.get("input"))
        for item in items:
            if item.get("type") in ("additional_tools", "configuration_update"):
                tools += tables(item.get("tools")) or tables(table(item.get("tools")).get("add"))
        for tool in _server_tools(tools):
            uses = count(body.get("max_tool_calls"))
            yield tool if isinstance(tool, str) else tool._replace(uses=uses, can_be_limited=True)
        if table(body.get("reasoning")).get("mode") == "pro":
            yield _PRO_MODE
        if table(body.get("multi_agent")).get("enabled"):
            yield "multi_agent"
        # A stored prompt may have tools of its own, and compaction is a further call.
        yield from filter(body.get, ("background", "prompt", "context_management", "preset"))

    def has_effects(self, body: Json) -> bool:
        return bool(body.get("conversation") or body.get("background"))

    def is_queued(self, body: Json) -> bool:
        return bool(body.get("background"))

    def with_tool_uses(self, body: Json, uses: int) -> Json:
        return {**body, "max_tool_calls": min(uses, count(body.get("max_tool_calls")) or uses)}

    def counting_request(self, path: str, body: Json) -> tuple[str, Json] | None:
        names = ("model", "input", "instructions", "tools", "conversation", "previous_response_id")
        counting = f"{path.removesuffix('/compact')}/input_tokens"
        return counting, {name: body[name] for name in names if name in body}

    def read(self, reading: Reading, document: Json) -> None:
        response = table(document.get("response")) or document
        super().read(reading, response)
        reason = table(response.get("incomplete_details")).get("reason")
        reading.finished |= response.get("status") in ("completed", "incomplete", "failed")
        reading.hit_cap |= reason == "max_output_tokens"
        reading.failed |= document.get("type") in ("error", "response.failed")
        items = tables(response.get("output"))
        reading.output = items or reading.output
        reading.reasoning_ids |= {
            str(it.get("id")) for it in items if it.get("type") == "reasoning"
        }
        reading.containers |= {str(it["container_id"]) for it in items if it.get("container_id")}
        kinds = [it.get("type") for it in items if table(it.get("action")).get("type") not in _FREE]
        reading.usage |= {kind: kinds.count(kind) for kind in _CHARGED_CALLS if kind in kinds}

    def usage(self, reading: Reading) -> Mapping[str, Any]:
        calls = {unit: reading.usage.get(kind) for kind, unit in _CHARGED_CALLS.items()}
        return {**super().usage(reading), **calls}

    def most_reasoning(self, reading: Reading, output_tokens: int) -> int:
        """Reasoning can be sent back only as an item, and some servers do not count it apart."""
        stated = count(table(reading.usage.get("output_tokens_details")).get("reasoning_tokens"))
        return stated or output_tokens * bool(reading.reasoning_ids)


class Compaction(Responses):
    path = r"/responses/compact"
    takes_a_cap = False

    def read(self, reading: Reading, document: Json) -> None:
        super().read(reading, document)
        reading.finished |= document.get("object") == "response.compaction"


class Embeddings(_OpenAI):
    path = r"/embeddings"
    flavor = "embeddings"
    writes = False
    conversation_field = "input"

    def is_a_call(self, body: Json) -> bool:
        return "model" in body and "input" in body

    def read(self, reading: Reading, document: Json) -> None:
        super().read(reading, document)
        reading.finished = "data" in document


def _stated_cost(usage: Json) -> float | None:
    """OpenRouter's, Perplexity's or xAI's. Some gateways send 0 for what they do not know."""
    cost = table(usage.get("cost")).get("total_cost", usage.get("cost"))
    # With the user's own key, the router charges only its fee, and the provider the rest.
    own = usage.get("is_byok") and table(usage.get("cost_details")).get("upstream_inference_cost")
    ticks = count(usage.get("cost_in_usd_ticks")) or 0
    amounts = [each for each in (cost, own) if isinstance(each, int | float) and 0 < each < 10**9]
    return math.fsum(amounts) or ticks / _TICKS_IN_A_DOLLAR or None


def _server_tools(tools: list[Json]) -> Iterator[ServerTool | str]:
    """Any tool that the client is not known to run may loop on the server, and be charged for."""
    for tool in tools:
        kind = str(tool.get("type", "function"))
        place = table(tool.get("environment")).get("type"), tool.get("execution")
        is_local = (kind, place[0]) == ("shell", "local") or place[1] == "client"
        if not (is_local or _CLIENT_TOOLS.fullmatch(kind)):
            known = (each for name, each in _SERVER_TOOLS.items() if re.fullmatch(name, kind))
            yield next(known, f"the server-side tool {kind!r}")


def _chat_events(body: Json) -> Iterator[Event]:
    for message in tables(body.get("messages")):
        if message.get("role") == "tool":
            yield tool_result(message.get("tool_call_id"), message.get("content"))
        yield from speaker(message.get("role"))
        for call in tables(message.get("tool_calls")):
            tool = table(call.get("function") or call.get("custom"))
            yield tool_call(
                call.get("id"), tool.get("name"), tool.get("arguments", tool.get("input"))
            )


def _response_events(body: Json) -> Iterator[Event]:
    for item in tables(body.get("input")):
        if (kind := str(item.get("type"))) in _CLIENT_CALLS:
            arguments = item.get(
                "arguments", item.get("input", item.get("action") or item.get("operation"))
            )
            name = item.get("name") or kind.removesuffix("_call")
            yield tool_call(item.get("call_id"), name, arguments)
        elif kind.removesuffix("_output") in _CLIENT_CALLS:
            yield tool_result(item.get("call_id"), item.get("output"))
        yield from speaker(item.get("role"))
