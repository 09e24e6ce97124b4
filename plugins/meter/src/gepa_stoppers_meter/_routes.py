"""Tells a request to a model from other traffic, and names its provider and its format."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gepa_stoppers import ConfigurationError, entry_points, load_entry_point

from ._formats.base import Format, Json, Reading, ServerTool
from ._formats.openai import Chat, Responses
from ._http import Request
from ._providers.base import Provider

_FREE = re.compile(
    r"(count[-_]tokens(:rawPredict)?|input_tokens|:co(unt|mpute)Tokens|/(de)?tokenize|/moderations"
    r"|/oauth/token|[/:]cancel)$|/(files|uploads?|conversations|traces)(/|$)"
)
_GENERAL = ("openai", "anthropic", "gemini")
"""Other providers copy their APIs and use their SDKs, so these are asked last."""


class Route(NamedTuple):
    provider: Provider
    format: Format
    is_sure: bool
    """False if only the path suggests that the request is for a model."""


class UnknownEndpoint(Format):
    """Any other request that a provider may charge for, such as one for a batch or an image."""

    writes = False

    def __init__(self, request: Request) -> None:
        self._name = f"the endpoint {request.method} {request.path!r}"

    def server_tools(self, body: Json) -> Iterator[ServerTool | str]:
        yield self._name

    def has_effects(self, body: Json) -> bool:
        return True

    def read(self, reading: Reading, document: Json) -> None:
        reading.note(model=document.get("model"), usage=document.get("usage"))

    def usage(self, reading: Reading) -> Mapping[str, Any]:
        return (Chat() if "prompt_tokens" in reading.usage else Responses()).usage(reading)


class Providers:
    """Those that are installed. A broken one is an error, since its calls would go unseen."""

    def __init__(self) -> None:
        names = sorted(entry_points("providers"), key=lambda name: (name in _GENERAL, name))
        self.all = [_loaded(name) for name in names]

    @property
    def hosts(self) -> list[str]:
        """Patterns for all the hosts that they know."""
        return [host for each in self.all for host in (*each.hosts, *each.other_hosts)]

    def named(self, name: str) -> Provider | None:
        return next((each for each in self.all if each.name == name), None)

    def route(self, request: Request, known: Provider | None = None) -> Route | None:
        """None for a request that costs nothing, or is not to a model."""
        if request.method != "POST" and not request.is_websocket:
            return None
        serving = [each for each in self.all if each.serves(request)]
        by_host = [each for each in serving if each.is_own_host(request.host)]
        specific = [each for each in serving if each.name not in _GENERAL]
        path = (
            "" if request.is_websocket or "/threads/" in request.path else request.path.rstrip("/")
        )
        serving = [known] if known and not specific else [*by_host, *serving]
        # A provider may serve another's format, as Gemini does Chat Completions.
        for owner in (*serving, *sorted(self.all, key=lambda each: each.name not in _GENERAL)):
            for format in owner.formats:
                if re.search(f"({format.path})$", path):
                    provider = [*by_host, *specific, owner][0]
                    return Route(provider, format, bool(serving))
        # At Mistral, a conversation runs a model. At OpenAI it only stores items.
        is_free = _FREE.search(path) and "mistral.ai/v1/conversations" not in request.url
        if is_free or not serving or any(each.is_free(request) for each in (*by_host, *serving)):
            return None
        return Route(serving[0], UnknownEndpoint(request), True)


def _loaded(name: str) -> Provider:
    found = load_entry_point("providers", name)
    provider = found() if isinstance(found, type) else found
    if not isinstance(provider, Provider):
        raise ConfigurationError(f"the provider {name!r} should be a gepa_stoppers_meter.Provider")
    provider.name = name
    return provider
