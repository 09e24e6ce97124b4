"""Keeps an SDK from retrying, so that there is one retry loop, whose waits a stop can end."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic_ai import models
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from ._wrappers import unwrapped

_is_our_attempt = ContextVar("gepa_stoppers.llm.is_our_attempt", default=False)


def settings_without_retries(connected: models.Model) -> dict[str, int]:
    """This is enough for most. Hugging Face's SDK has no such setting, and makes no retries."""
    ignores = "max_retries" in unwrapped(connected).unsupported_settings
    return {} if ignores else {"max_retries": 0}


def provider_factory(name: str, options: dict[str, Any]) -> Callable[[str], Provider[Any]]:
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
