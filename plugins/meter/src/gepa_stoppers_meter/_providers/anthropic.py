from __future__ import annotations

from .._formats.anthropic import Messages
from .._http import Request
from .base import Image, Provider

_LARGEST_IMAGE = 4_800
"""Larger ones are scaled down."""


class Anthropic(Provider):
    hosts = ("api.anthropic.com",)
    other_hosts = ("claude.googleapis.com",)
    formats = (Messages(),)
    url_variables = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL")
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    key_pattern = "^sk-ant-"
    default_url = "https://api.anthropic.com"
    version = "/v1"
    price_list = "anthropic"
    longest_replies = {  # noqa: RUF012
        r"claude-(haiku|sonnet|opus)-4-5": 64_000,
        r"claude-((sonnet|opus)-4-[6-8]|[a-z]+-5)": 128_000,
    }

    def serves(self, request: Request) -> bool:
        return "anthropic-version" in request.headers or super().serves(request)

    def is_free(self, request: Request) -> bool:
        """Claude Code's account, settings and telemetry are there."""
        return self.is_own_host(request.host) and request.path.startswith("/api/")

    def is_subscription(self, request: Request) -> bool:
        return "oauth-" in request.headers.get("anthropic-beta", "")

    def context_window(self, model: str, listed: int | None) -> int | None:
        """Claude's million is exact."""
        return listed

    def image_tokens(self, model: str, image: Image) -> int:
        if image.size is None or "claude" not in model:
            return _LARGEST_IMAGE if "claude" in model else super().image_tokens(model, image)
        width, height = image.size
        return min(_LARGEST_IMAGE, (width + 28) * (height + 28) // 750 + 16)
