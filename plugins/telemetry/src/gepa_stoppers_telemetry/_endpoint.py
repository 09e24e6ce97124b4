"""The one place that holds a webhook's URL and headers. No message made here quotes them.

The client is urllib, since httpx and urllib3 write each request's URL to the log.
"""

from __future__ import annotations

import functools
import hashlib
import re
import urllib.request
from collections.abc import Mapping
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

from gepa_stoppers import ConfigurationError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_THROTTLED_SECONDS = 1.0
"""Slack and Google Chat each take one message a second, and Google Chat sends no Retry-After."""


class Failure(NamedTuple):
    cause: str
    """A status code or the name of an exception, whose own text may quote the URL."""
    transient: bool = True
    """Whether another try might succeed."""
    retry_after: float = 0.0
    is_throttling: bool = False


class Endpoint:
    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        self._url = _one_line(url, "url")
        if not _is_web_address(self._url):
            raise ConfigurationError("url: should be an http:// or https:// address with no spaces")
        if "@" in urlsplit(self._url).netloc:
            raise ConfigurationError("url: give the user and password as an Authorization header")
        if not all(map(_HEADER_NAME.fullmatch, headers)):
            raise ConfigurationError("headers: a name has a character that HTTP does not allow")
        self._headers = {
            "Content-Type": "application/json",
            "User-Agent": "gepa-stoppers",
            **{name: _one_line(value, f"headers.{name}") for name, value in headers.items()},
        }
        self.id = hashlib.sha256(self._url.encode()).hexdigest()[:16]
        """The same wherever this URL is named, and no way to find it."""
        self._timeout = timeout

    @functools.cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        """Not made in advance: it loads the system's certificates, and many runs post nothing."""
        return urllib.request.build_opener(_NoRedirects)

    def post(self, body: bytes) -> Failure | None:
        try:
            request = urllib.request.Request(self._url, body, self._headers)
            self._opener.open(request, timeout=self._timeout).close()
        except HTTPError as refusal:
            with refusal:
                seconds, is_throttling = refusal.headers.get("Retry-After", ""), refusal.code == 429
                default = _THROTTLED_SECONDS if is_throttling else 0.0
                return Failure(
                    f"HTTP {refusal.code}",
                    transient=refusal.code in (408, 429) or refusal.code >= 500,
                    retry_after=float(seconds) if seconds.isdecimal() else default,
                    is_throttling=is_throttling,
                )
        except Exception as error:
            reason = error.reason if isinstance(error, URLError) else None
            return Failure(type(reason if isinstance(reason, Exception) else error).__name__)
        return None


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the body, and hand the headers to another host."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None


def _one_line(setting: str, place: str) -> str:
    text = setting.strip()
    if not (text.isascii() and text.isprintable()):
        raise ConfigurationError(f"{place}: should be one line of ASCII")
    return text


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and " " not in url
