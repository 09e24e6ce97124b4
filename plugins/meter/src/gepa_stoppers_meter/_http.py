"""Requests and replies as the meter sees them, whichever library carries them."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlsplit

from gepa_stoppers import ConfigurationError

MAX_BODY_BYTES = 64 << 20
"""Providers take at most 50 MB in a request to a model."""
READ_ON_SECONDS = 600.0
"""How long a reply is still read once its client has left. It is the SDKs' default timeout."""
GIVE_WAY_SECONDS = 1.0
"""The same, once another call is waiting for its room."""


@dataclass(frozen=True)
class Request:
    method: str
    url: str = field(repr=False)
    """Its query may hold a key."""
    headers: Mapping[str, str] = field(repr=False)
    """By their lower-case names."""

    @cached_property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @cached_property
    def path(self) -> str:
        return urlsplit(self.url).path

    @property
    def is_websocket(self) -> bool:
        return self.headers.get("upgrade", "").lower() == "websocket"

    @property
    def url_without_key(self) -> str:
        return re.sub(r"(?<=[?&])key=[^&]*", "", self.url)

    def url_with(self, path: str | None) -> str:
        """Another path on the same server, with the same key."""
        if path is None:
            return self.url
        parts = urlsplit(self.url)
        query = "&".join(each for each in parts.query.split("&") if not each.startswith("alt="))
        return parts._replace(path=path, query=query).geturl()

    @property
    def is_signed(self) -> bool:
        """Whether a change to its body would make it invalid."""
        return self.headers.get("authorization", "").startswith("AWS4-")

    @cached_property
    def origin(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


class Head(NamedTuple):
    """The start of a reply."""

    status: int
    headers: Iterable[tuple[str, str]]

    @property
    def content_type(self) -> str:
        return next((text for name, text in self.headers if name.lower() == "content-type"), "")

    def decoded(self, length: int | None = None) -> Head:
        """For the body as the meter passes it on, which is not compressed."""
        stale = ("content-encoding", "content-length", "transfer-encoding")
        kept = [(name, text) for name, text in self.headers if name.lower() not in stale]
        return Head(
            self.status, kept if length is None else [*kept, ("Content-Length", str(length))]
        )


Part = Head | bytes
"""A reply is a head, and then the chunks of its body."""


class Upstream(NamedTuple):
    """How to get a request to its server."""

    send: Callable[
        [bytes, str | None], AbstractAsyncContextManager[tuple[Head, AsyncIterator[bytes]]]
    ]
    """Sends it with this body, to this path if one is given, and gives the reply, decompressed."""
    unsent_errors: tuple[type[BaseException], ...]
    """The errors which show that the server never had the request."""
    can_sign: bool = False
    """Whether it signs a request afresh if its body has changed."""


class Answer(NamedTuple):
    """How a call ends for its client."""

    rest: list[Part]
    """What has not been delivered yet."""
    whole: tuple[Head, bytes] | None = None
    """The reply, if the model gave a whole answer."""


class Refusal(ConfigurationError):
    """A request that the meter will not send."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def too_large() -> Refusal:
    return Refusal(f"a request to a model may be {MAX_BODY_BYTES >> 20} MiB at most", 413)
