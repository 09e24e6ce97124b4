"""Tells a request to a model from other traffic, and names its format."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot

from .._http import Request
from .anthropic import Messages
from .base import Format, Json, Reading
from .gemini import GenerateContent
from .openai import Chat, Embeddings, Responses

_BY_PATH: dict[str, Format] = {
    r"/chat/completions": Chat(),
    r"/responses": Responses(),
    r"/embeddings": Embeddings(),
    r"/messages|/anthropic/models/[^/]+:(stream)?[rR]awPredict": Messages(),
    r"/[^/]+:(streamG|g)enerateContent": GenerateContent(),
}
_FREE = re.compile(
    r"(count_tokens|input_tokens|:co(unt|mpute)Tokens|/(de)?tokenize|/moderations|/oauth/token|[/:]cancel)$"
    r"|/(files|uploads?|conversations|traces)(/|$)"
)
_SDK = re.compile(r"(Async)?(Azure)?(OpenAI|Anthropic\w*)/|Agents/|google-genai-sdk/")
_GOOGLE = r"https://(generativelanguage\.googleapis\.com/|[\w-]*aiplatform\..*/publishers/)"


class Unknown(Format):
    """Any other request that a provider may charge for, such as one for a batch or an image."""

    provider = "openai"
    writes = False

    def __init__(self, request: Request) -> None:
        self._name = f"the endpoint {request.method} {request.path!r}"

    def unbounded(self, body: Json) -> Iterator[str]:
        yield self._name

    def read(self, reading: Reading, document: Json) -> None:
        reading.note(id=None, model=document.get("model"), usage=document.get("usage"))

    def usage(self, reading: Reading) -> Usage:
        alike = Chat() if "prompt_tokens" in reading.usage else Responses()
        return alike.usage(reading)


def is_for_a_provider(request: Request) -> bool:
    """By its host, or by the SDK that sends it, since a provider's server may be anywhere."""
    from_an_sdk = _SDK.match(request.headers.get("user-agent", ""))
    return bool(
        from_an_sdk or "anthropic-version" in request.headers or _hosts().match(request.url)
    )


def format_of(request: Request, *, for_a_provider: bool) -> Format | None:
    """None for a request that costs nothing, or is not to a model."""
    path = request.path.rstrip("/")
    if request.is_websocket:
        return Unknown(request) if for_a_provider else None
    if request.method != "POST":
        return None
    for ending, found in _BY_PATH.items():
        if re.search(f"({ending})$", path) and "/threads/" not in path:
            return found
    # At Mistral, a conversation runs a model. At OpenAI it only stores items.
    is_free = _FREE.search(path) and "mistral.ai/v1/conversations" not in request.url
    return Unknown(request) if for_a_provider and not is_free else None


def names_a_model(found: Format, body: Json) -> bool:
    """For a server that is not known to be a provider: many other APIs have such paths."""
    if isinstance(found, Chat | GenerateContent):
        return True
    return "model" in body and ("input" in body or "messages" in body)


@functools.cache
def _hosts() -> re.Pattern[str]:
    # The patterns of these two also match cloud storage, and anybody's web application.
    known = (each for each in get_snapshot().providers if each.id not in ("google", "modal"))
    return re.compile("|".join([_GOOGLE, *(f"(?:{each.api_pattern})" for each in known)]))
