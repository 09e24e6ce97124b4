"""Makes the pydantic-ai model that a `Model` describes, and finds the secrets that it holds.

Each SDK's own retries are turned off, so that there is one retry loop, whose waits a stop can end.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic_ai import models
from pydantic_ai.exceptions import UserError
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from gepa_stoppers import ConfigurationError, how_to_install

from ._models import Model

_EXTRAS = ("openai", "anthropic", "google")
_SHORTEST_SECRET = 4
_is_our_attempt = ContextVar("gepa_stoppers.llm.is_our_attempt", default=False)


def connect(model: Model) -> models.Model:
    name = model.name
    if isinstance(name, models.Model):
        return name
    if not isinstance(name, str):
        raise ConfigurationError(
            'model: give a name such as "openai:gpt-6-luna", a Model or a pydantic-ai model, '
            f"not {type(name).__name__}"
        )
    options: dict[str, Any] = {}
    if model.api_key:
        options["api_key"] = model.api_key.get_secret_value().strip()
    if model.base_url:
        options["base_url"] = model.base_url
        if name.startswith("openai:"):  # That means the Responses API, which few servers copy.
            name = name.replace("openai:", "openai-chat:", 1)
    try:
        return models.infer_model(name, _provider_factory(name, options))
    except ImportError as error:
        extra = next((extra for extra in _EXTRAS if name.startswith(extra)), None)
        advice = f", from {how_to_install(extra)}" if extra else f": {error}"
        raise ConfigurationError(f"{name} needs its provider's package{advice}") from None
    except (UserError, TypeError, ValueError) as error:
        hint = "" if ":" in name else ' Write it as "provider:model".'
        raise ConfigurationError(f"model {name}: {error}{hint}") from None


def address_of(connected: models.Model) -> str:
    """The scheme, host and port alone, since any other part of a URL may hold a secret."""
    url = urlsplit(connected.base_url or "")
    return url.netloc and f"{url.scheme}://{url.netloc.rpartition('@')[2]}"


def secrets_of(model: Model, connected: models.Model) -> list[str]:
    """Whatever a server or an HTTP library might echo in an error, longest first."""
    texts = [each for each in _credentials(model, connected) if isinstance(each, str)]
    found = {word for text in texts for word in text.split()}  # An error may escape white space.
    return sorted((each for each in found if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)


def _credentials(model: Model, connected: models.Model) -> Iterator[object]:
    yield model.api_key and model.api_key.get_secret_value()
    for settings in (model.settings, connected.settings or {}):
        for header in settings.get("extra_headers", {}).values():
            yield header.removeprefix("Bearer ")
    for member in getattr(connected, "models", [connected]):  # A FallbackModel has several.
        password = urlsplit(member.base_url or "").password or ""
        yield from (password, unquote(password))
        if (provider := member.provider) is not None:
            yield from map(os.environ.get, provider.credential_env_vars)
            # Google's SDK keeps its key one level down.
            client = getattr(provider.client, "_api_client", provider.client)
            yield from (getattr(client, name, None) for name in ("api_key", "auth_token"))


def settings_without_retries(connected: models.Model) -> dict[str, int]:
    """This is enough for most. Hugging Face's SDK has no such setting, and makes no retries."""
    ignores = "max_retries" in unwrapped(connected).unsupported_settings
    return {} if ignores else {"max_retries": 0}


def _provider_factory(name: str, options: dict[str, Any]) -> Callable[[str], Provider[Any]]:
    """Some SDKs take the option only for a whole client."""
    is_usual = not options and not name.startswith(("google-interactions:", "xai:"))
    # Only with its own factory does pydantic-ai suggest a name for one that is misspelt.
    return infer_provider if is_usual else partial(_provider, options)


def _provider(options: dict[str, Any], kind: str) -> Provider[Any]:
    if kind == "google-interactions":
        from google.genai.types import HttpRetryOptions

        options = options | {"retry_options": HttpRetryOptions(attempts=1)}
    provider = infer_provider_class(kind)(**options)
    if kind == "xai" and (lazy := getattr(provider, "_lazy_client", None)):
        # pydantic-ai takes no channel options, and a client made here would serve one event loop.
        lazy._kwargs["channel_options"] = [("grpc.enable_retries", 0)]
    return provider


def stop_botocore_retrying(connected: models.Model) -> None:
    """Only inside `one_attempt`, as the client may be one that the user has other uses for."""
    model: Any = unwrapped(connected)
    if model.system == "bedrock" and (meta := getattr(model.client, "meta", None)):
        # The first handler that answers decides.
        meta.events.register_first("needs-retry.bedrock-runtime", _no_retry, unique_id=__name__)


@contextmanager
def one_attempt() -> Iterator[None]:
    token = _is_our_attempt.set(True)
    try:
        yield
    finally:
        _is_our_attempt.reset(token)


def _no_retry(**_: object) -> bool | None:
    return False if _is_our_attempt.get() else None


def unwrapped(connected: models.Model) -> models.Model:
    """The model inside any of pydantic-ai's wrappers."""
    return unwrapped(connected.wrapped) if isinstance(connected, WrapperModel) else connected
