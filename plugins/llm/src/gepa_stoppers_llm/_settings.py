"""What a model's settings say about the most that one call can use."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_ai import models
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP

_ANNOUNCEMENT_TOKENS = 512
_CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
_CLIENT_TOOLS = ("function", "custom")
_SEARCH_MODEL = re.compile(r"-search-(preview|api)|:online$|(^|/)(sonar|compound)")

# The server does more work than one reply, and charges for it.
_UNBOUNDED_SETTINGS = (
    "anthropic_container",
    "google_interactions_native_tools",
    "openai_context_management",
    "openai_native_tools",
    "openrouter_models",
    "openrouter_preset",
    "xai_agent_count",
)
_UNBOUNDED_FIELDS = (
    "container",
    "enable_search",
    "fallbacks",
    "mcp_servers",
    "models",
    "plugins",
    "prompt",
    "search_parameters",
    "web_search_options",
)
# The server adds input that it has stored.
_STORED_INPUT = (
    "conversation",
    "google_cached_content",
    "openai_conversation_id",
    "openai_previous_response_id",
    "previous_response_id",
    "xai_previous_response_id",
)


class Settings:
    """`extra_body` is read too, since it overrides whatever else a request says."""

    def __init__(self, connected: models.Model, given: Mapping[str, Any]) -> None:
        self.sent: dict[str, Any] = {
            # Else some models get a paragraph of pydantic-ai's before every system prompt.
            "framing_announcement": "never",
            **(connected.settings or {}),
            **given,
        }
        self.body = body = _table(self.sent.get("extra_body"))
        self.cap_in_body = max((_count(body.get(name)) for name in _CAP_FIELDS), default=0)
        self.thinking_budget = self._thinking_budget(connected)
        self.tier = self._tier(connected)
        self._answers = max(1, _count(body.get("n")), _count(body.get("best_of")))
        # Predicted tokens are billed as output even when they are rejected.
        self._predicted = _size(self.sent.get("openai_prediction") or body.get("prediction"))
        announces = self.sent["framing_announcement"] != "never"
        self._added_tokens = _size(body) + (_ANNOUNCEMENT_TOKENS if announces else 0)
        # With "auto", what is stored is the conversation that has been sized already.
        stored = [name for name in _STORED_INPUT if self._get(name) not in (None, "auto")]
        self._window = (connected.context_window or 0) if stored else 0
        unbounded = [*self._unbounded(connected), *(() if self._window else stored)]
        self.unbounded = ", ".join(unbounded)
        """Names whatever keeps a call from having a bound."""

    def input_bound(self, conversation_tokens: int) -> int:
        return self._window or conversation_tokens + self._added_tokens

    def output_bound(self, cap: int) -> int:
        return (max(cap, self.cap_in_body) + self._predicted) * self._answers

    def _get(self, *names: str) -> Any:
        return next(
            filter(None, (each.get(n) for each in (self.body, self.sent) for n in names)), None
        )

    def _thinking_budget(self, connected: models.Model) -> int:
        on_bedrock = _table(self.sent.get("bedrock_additional_model_requests_fields"))
        thinking = on_bedrock.get("thinking") or self._get("anthropic_thinking", "thinking")
        if isinstance(thinking, str | bool) and "claude" in connected.model_name:
            is_adaptive = connected.profile.get("anthropic_supports_adaptive_thinking")
            level: Any = thinking
            return 0 if is_adaptive else ANTHROPIC_THINKING_BUDGET_MAP.get(level, 0)
        return max(
            _count(_table(thinking).get("budget_tokens")),
            _count(_table(self._get("google_thinking_config")).get("thinking_budget")),
            _count(_table(self._get("openrouter_reasoning", "reasoning")).get("max_tokens")),
        )

    def _tier(self, connected: models.Model) -> dict[str, str]:
        """As genai-prices names it."""
        if connected.system == "anthropic":  # No request can ask it for a dearer service tier.
            has_speeds = connected.profile.get("anthropic_supports_fast_speed")
            tier = {
                "speed": self._get("speed", "anthropic_speed" if has_speeds else "speed"),
                "inference_geo": self._get("inference_geo", "anthropic_inference_geo"),
            }
        else:
            own = (name for name in self.sent if name.endswith("_service_tier"))
            named = self._get(*own, "service_tier")
            named = _table(named).get("type", named)  # Bedrock's is a table.
            is_priority = "priority" in str(named)  # Google Cloud has several ways to ask for it.
            tier = {"service_tier": "priority" if is_priority else named}
        return {key: name for key, name in tier.items() if isinstance(name, str)}

    def _unbounded(self, connected: models.Model) -> Iterator[str]:
        body = self.body
        yield from filter(self.sent.get, _UNBOUNDED_SETTINGS)
        for name in _UNBOUNDED_FIELDS:
            if body.get(name) not in (None, False, []):  # An empty table asks for the defaults.
                yield f"extra_body's {name}"
        for tool in body.get("tools") or ():
            if (kind := _table(tool).get("type", "function")) not in _CLIENT_TOOLS:
                yield f"the server-side tool {kind!r}"
        if "compact" in str(self._get("anthropic_context_management", "context_management")):
            yield "compaction"
        for name in _CAP_FIELDS:
            if name in body and not _count(body[name]):
                yield f"extra_body's {name} of {body[name]!r}"
        if _SEARCH_MODEL.search(connected.model_name):
            yield "a model that searches the web"


def _table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _count(value: object) -> int:
    """As a lenient server would read it, or 0. To llama.cpp, a cap of -1 means none."""
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() else 0


def _size(value: object) -> int:
    return len(json.dumps(value, default=str)) if value else 0
