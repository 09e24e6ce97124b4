"""Says which model to call. Nothing of pydantic-ai is imported until one is used."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypedDict, Unpack

from pydantic import AfterValidator, Field, SecretStr

from gepa_stoppers import ConfigurationError, Duration, Number, validated


def _has_both_rates(prices: dict[str, float]) -> dict[str, float]:
    if not {"input", "output"} <= prices.keys():
        raise ValueError("should have both input and output, in US dollars per million tokens")
    return prices


_Rate = Literal["input", "output", "cache_read", "cache_write", "cache_write_1h", "web_searches"]
Prices = Annotated[
    dict[_Rate, Annotated[Number, Field(ge=0)]],
    AfterValidator(_has_both_rates),
]


_SAME_IN_LITELLM = (
    "anthropic azure bedrock cerebras cohere deepseek groq huggingface mistral nebius ollama "
    "openrouter ovhcloud sambanova xai"
)
# LiteLLM's prefixes, with pydantic-ai's name for the same API. A longer one comes first.
_LITELLM = {
    "openai/responses": "openai-responses",
    "openai": "openai-chat",
    "bedrock/converse": "bedrock",
    "gemini": "google",
    "vertex_ai": "google-cloud",
    "ollama_chat": "ollama",
    "together_ai": "together",
    "fireworks_ai": "fireworks",
    "moonshot": "moonshotai",
    **{name: name for name in _SAME_IN_LITELLM.split()},
}


def _from_litellm(name: str) -> str:
    for prefix, provider in _LITELLM.items():
        if name.startswith(f"{prefix}/"):
            return f"{provider}:{name.removeprefix(f'{prefix}/')}"
    return name


class Model:
    """A model, how to reach it, and what it costs.

    `name` is pydantic-ai's `"provider:model"`, LiteLLM's `"provider/model"`, or any pydantic-ai
    model. `prices` are US dollars per million tokens, and replace those of genai-prices.
    `settings` are pydantic-ai's `ModelSettings`. The wait before a retry starts near
    `retry_delay`, and doubles.
    `requests_per_minute` is shared by the process's calls to that name at that address.
    """

    @validated
    def __init__(
        self,
        name: object,
        *,
        base_url: str | None = None,
        api_key: SecretStr | str | None = None,
        prices: Prices | None = None,
        settings: dict[str, Any] | None = None,
        retries: Annotated[int, Field(ge=0)] = 3,
        retry_delay: Duration = 1.0,
        requests_per_minute: Annotated[Number, Field(gt=0)] | None = None,
    ) -> None:
        if not isinstance(name, str) and (base_url or api_key):
            raise ConfigurationError("Model: give base_url and api_key to the model's own provider")
        if base_url is not None and not base_url.startswith(("http://", "https://")):
            raise ConfigurationError(
                "Model: base_url should start with http:// or https://, "
                'as in "http://127.0.0.1:8080/v1"'
            )
        self.name = _from_litellm(name) if isinstance(name, str) else name
        self.base_url = base_url
        self.api_key = SecretStr(api_key) if isinstance(api_key, str) else api_key
        self.prices = prices
        self.settings = settings or {}
        self.retries = retries
        self.retry_delay = retry_delay
        self.requests_per_minute = requests_per_minute
        self._clients = _PerThread()

    def __repr__(self) -> str:
        return f"Model({getattr(self.name, 'model_name', self.name)!r})"


class _PerThread(threading.local):
    """Connections belong to one event loop, so neither threads nor processes can share them."""

    client: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _PerThread, ()


class _Options(TypedDict, total=False):
    base_url: str | None
    api_key: SecretStr | str | None
    prices: Mapping[str, float] | None
    settings: dict[str, Any] | None
    retries: int
    retry_delay: float | str
    requests_per_minute: float | None


def openai(name: str, **options: Unpack[_Options]) -> Model:
    """A model of OpenAI's or, with `base_url`, of any server that speaks Chat Completions."""
    return as_model({"name": f"openai-chat:{name}", **options})


def anthropic(name: str, **options: Unpack[_Options]) -> Model:
    """A model of Anthropic's. The options are those of `Model`."""
    return as_model({"name": f"anthropic:{name}", **options})


def google(name: str, **options: Unpack[_Options]) -> Model:
    """A model of the Gemini API. The options are those of `Model`."""
    return as_model({"name": f"google:{name}", **options})


def as_model(model: object) -> Model:
    if isinstance(model, Model):
        return model
    return Model(**model) if isinstance(model, Mapping) else Model(model)
