"""Makes the pydantic-ai model that a `Model` describes, and finds the secrets that it holds."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic_ai import models
from pydantic_ai.exceptions import UserError

from gepa_stoppers import ConfigurationError, how_to_install

from ._models import Model
from ._sdk_retries import provider_factory

_EXTRAS = ("openai", "anthropic", "google")
_SHORTEST_SECRET = 4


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
        return models.infer_model(name, provider_factory(name, options))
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
