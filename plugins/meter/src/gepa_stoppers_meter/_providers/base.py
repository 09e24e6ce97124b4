"""What the meter needs to know of a provider."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatch
from typing import NamedTuple

from .._formats.base import Format, Json
from .._http import Request

_LARGEST_IMAGE = 16_500


class Image(NamedTuple):
    """What a request shows of one."""

    size: tuple[int, int] | None
    detail: str = ""


class Provider:
    """The entry point group `gepa_stoppers.providers` names a subclass of this."""

    name = ""
    """That of its entry point."""
    hosts: Sequence[str] = ()
    """Patterns, such as `"*.example.com"`."""
    other_hosts: Sequence[str] = ()
    """Those of other companies that serve its formats."""
    formats: Sequence[Format] = ()
    url_variables: Sequence[str] = ()
    """The environment variables in which its clients look for a base URL."""
    avoided_variables: Sequence[str] = ()
    """Those of them that change more than a client's URL, so a proxy sets them only if it must."""
    key_variables: Sequence[str] = ()
    key_pattern = ""
    """A regular expression that only its keys match. Without one, any key is taken for its own."""
    default_url = ""
    version = ""
    """The start of its paths, if its clients disagree on whether the base URL has that."""
    price_list = ""
    """Its id in genai-prices, if it has one."""
    longest_replies: Mapping[str, int] = {}
    """Its models' maximum output tokens, by a regular expression for the start of their names."""
    premiums: Mapping[tuple[str, str], float] = {}
    """The factor by which a tier is dearer, for models whose listing has no price for it."""
    names_deployments = False
    """Whether a request names a deployment, so that only a reply shows the model."""
    takes_a_cap = True
    """False if it rejects a request that has an output cap."""

    def serves(self, request: Request) -> bool:
        """Whether a request is surely for this provider, whatever its path."""
        urls = (os.environ.get(name, "").strip().rstrip("/") for name in self.url_variables)
        return self.is_own_host(request.host) or any(
            url and request.url.startswith(f"{url}/") for url in urls
        )

    def is_own_host(self, host: str) -> bool:
        return _matches(host, tuple(self.hosts))

    def is_free(self, request: Request) -> bool:
        """For a request in none of the formats, which is otherwise taken to have no bound."""
        return False

    def is_subscription(self, request: Request) -> bool:
        """Whether it is made on a login, which is not billed by the call."""
        return False

    def name_at(self, request: Request) -> str:
        """As plugins and records see it."""
        return self.name

    def longest_reply(self, model: str) -> int | None:
        known = self.longest_replies.items()
        return next((tokens for start, tokens in known if re.match(start, model)), None)

    def context_window(self, model: str, listed: int | None) -> int | None:
        """genai-prices lacks some, and rounds the largest down."""
        return 1_050_000 if listed == 1_000_000 else listed

    def uncapped_reasoning(self, host: str, model: str, body: Json) -> int:
        """An allowance in tokens, where the output cap leaves reasoning out."""
        return 0

    def image_tokens(self, model: str, image: Image) -> int:
        """The most. Of the common encoders, the finest takes 16 pixels square to a token."""
        if image.size is None:
            return _LARGEST_IMAGE
        return min(_LARGEST_IMAGE, max(2_500, image.size[0] * image.size[1] // 256 + 300))

    def tier(self, headers: Mapping[str, str]) -> dict[str, str]:
        """The tier that a request's headers ask for, or that a reply's say was served."""
        return {}

    def surcharge(self, host: str, model: str) -> float:
        """The factor by which this host's price is above the listed one."""
        return 1.0

    def priced_at(self, model: str) -> datetime:
        """The moment whose listed price applies."""
        return datetime.now(UTC)

    def bills_error(self, status: int, body: bytes) -> bool:
        """Whether the input of a request that got this error is billed."""
        return False


@functools.lru_cache(maxsize=1024)
def _matches(host: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(host, pattern) for pattern in patterns)
