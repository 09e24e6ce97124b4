"""The Gemini API, and Vertex AI."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from .._formats.anthropic import Messages
from .._formats.base import Json, tier_of
from .._formats.gemini import EmbedContent, GenerateContent, WrappedGenerateContent
from .._formats.interactions import Interactions
from .._http import Request
from .base import Provider

_BEFORE_REROUTING = datetime(2026, 11, 30, tzinfo=UTC)


class Gemini(Provider):
    hosts: tuple[str, ...] = ("generativelanguage.googleapis.com",)
    formats = (GenerateContent(), EmbedContent(), Interactions())
    url_variables: tuple[str, ...] = (
        "GOOGLE_GEMINI_BASE_URL",
        "GEMINI_API_BASE",
        "GEMINI_BASE_URL",
    )
    avoided_variables = ("GOOGLE_GEMINI_BASE_URL",)  # Gemini CLI then ignores its API key.
    key_variables: tuple[str, ...] = (
        *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "PALM_API_KEY"),
    )
    key_pattern = "^AIza"
    default_url = "https://generativelanguage.googleapis.com"
    version = "/v1beta"
    price_list = "google"
    longest_replies = {r"gemini-2\.0": 8_192, r"gemini-(2\.5|3)": 65_536}  # noqa: RUF012
    premiums = {("service_tier", "priority"): 1.8}  # noqa: RUF012

    def serves(self, request: Request) -> bool:
        is_from_its_sdk = request.headers.get("user-agent", "").startswith("google-genai-sdk/")
        return is_from_its_sdk or super().serves(request)

    def context_window(self, model: str, listed: int | None) -> int | None:
        usual = 1_048_576 if re.match(r"gemini-([23]|flash|pro)", model) else None
        return super().context_window(model, listed) or usual


class CodeAssist(Gemini):
    """Where Gemini CLI sends its calls on a Google login."""

    hosts = ("cloudcode-pa.googleapis.com",)
    formats = (WrappedGenerateContent(),)  # type: ignore[assignment]
    url_variables = key_variables = ()
    default_url = version = ""

    def serves(self, request: Request) -> bool:
        return self.is_own_host(request.host)

    def is_free(self, request: Request) -> bool:
        return True

    def is_subscription(self, request: Request) -> bool:
        return True


class _RawPredict(Messages):
    path = r"/anthropic/models/(?!count-tokens)[^/]+:(stream)?[rR]awPredict"

    def is_a_call(self, body: Json) -> bool:
        return True

    def model(self, path: str, body: Json) -> str:
        return re.split("[/:]", path)[-2]


class Vertex(Gemini):
    hosts = (
        "aiplatform.googleapis.com",
        "*-aiplatform.googleapis.com",
        "aiplatform.*.googleapis.com",
    )
    formats = (*Gemini.formats, _RawPredict())  # type: ignore[assignment]
    url_variables = ("GOOGLE_VERTEX_BASE_URL",)
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    default_url = version = ""

    def serves(self, request: Request) -> bool:
        """Its hosts also serve much that is not a model."""
        is_a_model = re.search(r"/publishers/[^/]+/models/", request.path)
        is_another_api = re.search(r"/endpoints/openapi/|/interactions$", request.path)
        return bool(is_a_model or (is_another_api and self.is_own_host(request.host)))

    def tier(self, headers: Mapping[str, str]) -> dict[str, str]:
        return tier_of(service_tier=headers.get("x-vertex-ai-llm-shared-request-type"))

    def surcharge(self, host: str, model: str) -> float:
        """Newer models cost a tenth more at a region's host than at the global one."""
        is_regional = self.is_own_host(host) and host != self.hosts[0]
        is_newer = re.match(r"gemini-[3-9]|claude-[a-z]+-(4-[5-9]|[5-9])", model)
        return 1.1 if is_regional and is_newer else 1.0

    def priced_at(self, model: str) -> datetime:
        """The list follows the Gemini API, which reroutes these to cheaper ones. Vertex doesn't."""
        return _BEFORE_REROUTING if model.startswith("gemini-2.") else super().priced_at(model)
