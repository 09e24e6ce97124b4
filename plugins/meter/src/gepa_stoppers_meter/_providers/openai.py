"""OpenAI, the many servers that copy its API, and Azure."""

from __future__ import annotations

import fnmatch
import functools
import math
import re
from collections.abc import Sequence

from .._formats.base import Json
from .._formats.openai import Chat, Compaction, Completions, Embeddings, Responses
from .._http import Request
from .base import Image, Provider

_SDK = re.compile(r"(Async)?OpenAI/|Agents/")
_WITH_PLUGINS = ("anthropic", "aws", "azure", "google")
_SERVES_ANYTHING = "modal"
_UNCAPPED_REASONING = 32_000
_COMPATIBLE_HOSTS = (
    *("api.arcee.ai", "api.avian.io", "inference.baseten.co", "api.cerebras.ai", "api.cohere.ai"),
    *("api.cohere.com", "api.deepinfra.com", "api.deepseek.com", "api.doubleword.ai"),
    *("api.fireworks.ai", "api.githubcopilot.com", "api.groq.com", "router.huggingface.co"),
    *("api.meta.ai", "api.minimax.io", "api.minimaxi.com", "api.mistral.ai", "api.moonshot.ai"),
    *("api.moonshot.cn", "api.novita.ai", "openrouter.ai", "api.openrouter.ai", "api.x.ai"),
    *("oai.endpoints.kepler.ai.cloud.ovh.net", "api.perplexity.ai", "api.quicksilverpro.io"),
    *("api.sambanova.ai", "api.together.xyz", "api.together.ai", "api.voyageai.com", "api.z.ai"),
    *("open.bigmodel.cn", "dashscope*.aliyuncs.com", "ai-gateway.vercel.sh"),
    *("integrate.api.nvidia.com", "models.github.ai", "gateway.ai.cloudflare.com"),
)
"""Only those that serve nothing but models, since a proxy opens all the traffic to them."""
_COMPATIBLE = re.compile("|".join(map(fnmatch.translate, _COMPATIBLE_HOSTS)))


class OpenAI(Provider):
    hosts: Sequence[str] = ("api.openai.com", "*.api.openai.com")
    other_hosts: Sequence[str] = _COMPATIBLE_HOSTS
    formats = (Chat(), Responses(), Compaction(), Embeddings(), Completions())
    url_variables: Sequence[str] = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
    key_variables: tuple[str, ...] = ("OPENAI_API_KEY",)
    key_pattern = "^sk-proj-|T3BlbkFJ"  # Its keys hold "OpenAI" in base64.
    default_url = "https://api.openai.com/v1"
    price_list = "openai"
    longest_replies = {  # noqa: RUF012
        r"gpt-5-pro": 272_000,
        r"gpt-5(\.\d+)?-chat|(chat)?gpt-4o": 16_384,
        r"gpt-[56]": 128_000,
        r"gpt-4\.1": 32_768,
        r"o[134]\b": 100_000,
        r"gpt-3\.5|gpt-4-turbo": 4_096,
        r"deepseek-chat": 8_192,
        r"deepseek-reasoner": 65_536,
    }

    def serves(self, request: Request) -> bool:
        is_from_its_sdk = _SDK.match(request.headers.get("user-agent", ""))
        is_compatible = _compatible(request) or _COMPATIBLE.match(request.host)
        return bool(is_from_its_sdk or super().serves(request) or is_compatible)

    def name_at(self, request: Request) -> str:
        return _compatible(request) or self.name

    def context_window(self, model: str, listed: int | None) -> int | None:
        """DeepSeek keeps these names for its latest models, and their listing lags."""
        least = 131_072 if model in ("deepseek-chat", "deepseek-reasoner") else 0
        return max(least, super().context_window(model, listed) or 0) or None

    def uncapped_reasoning(self, host: str, model: str, body: Json) -> int:
        is_groks = host.endswith("x.ai") and "non-reasoning" not in model
        is_qwens = host.endswith("aliyuncs.com") and body.get("enable_thinking") is not False
        own_limit = body.get("thinking_budget")
        if is_qwens and isinstance(own_limit, int):
            return max(0, own_limit)
        return _UNCAPPED_REASONING if is_groks or is_qwens else 0

    def image_tokens(self, model: str, image: Image) -> int:
        """These models bill a base, and then each 512-pixel tile of the scaled image."""
        if not re.match(r"(openai/)?(gpt-4o|gpt-4\.1(?!-mini|-nano)|o[13]\b)", model):
            return super().image_tokens(model, image)
        base, tile = (2_833, 5_667) if "4o-mini" in model else (85, 170)
        if image.detail == "low":
            return base
        short, long = sorted(image.size or (768, 2048))
        scale = min(1, 2048 / long, 768 / short)
        return base + tile * math.ceil(short * scale / 512) * math.ceil(long * scale / 512)

    def surcharge(self, host: str, model: str) -> float:
        """Data residency costs a tenth more, from GPT-5.4 on."""
        is_regional = host.endswith(".api.openai.com")
        return 1.1 if is_regional and re.match(r"gpt-(5\.[4-9]|[6-9])", model) else 1.0


class Azure(OpenAI):
    hosts = ("*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com")
    other_hosts = ("*.models.ai.azure.com", "*.api.cognitive.microsoft.com")
    url_variables = ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE")
    key_variables = ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY", "AZURE_OPENAI_AD_TOKEN")
    default_url = ""
    price_list = "azure"
    names_deployments = True

    def serves(self, request: Request) -> bool:
        is_from_its_sdk = "AzureOpenAI/" in request.headers.get("user-agent", "")
        has_its_path = "/openai/deployments/" in request.path
        return is_from_its_sdk or has_its_path or Provider.serves(self, request)

    def name_at(self, request: Request) -> str:
        return self.name

    def surcharge(self, host: str, model: str) -> float:
        return 1.0

    def bills_error(self, status: int, body: bytes) -> bool:
        """The content filter runs beside the model, which has by then read the prompt."""
        return status == 400 and b"content_filter" in body


class ChatGPT(OpenAI):
    """Where Codex sends its calls on a ChatGPT login."""

    hosts = ("chatgpt.com",)
    other_hosts = url_variables = key_variables = ()
    default_url = ""
    takes_a_cap = False

    def serves(self, request: Request) -> bool:
        return self.is_own_host(request.host)

    def is_free(self, request: Request) -> bool:
        return "/codex/responses" not in request.path

    def is_subscription(self, request: Request) -> bool:
        return True


def _compatible(request: Request) -> str | None:
    """The id of a listed provider that has no plugin of its own."""
    return _listed_at(request.origin + request.path)


@functools.lru_cache(maxsize=256)
def _listed_at(url: str) -> str | None:
    from genai_prices.data_snapshot import get_snapshot

    others = (
        it for it in get_snapshot().providers if it.id not in (*_WITH_PLUGINS, _SERVES_ANYTHING)
    )
    return next((each.id for each in others if re.match(each.api_pattern, url)), None)
