"""Which hosts are models', and so have their connections opened."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import urlsplit

from yarl import URL

from gepa_stoppers import ConfigurationError

_NAME = re.compile(r"[\w*-]+(\.[\w*-]+)*", re.ASCII)


class Host(NamedTuple):
    pattern: str
    port: int | None = None
    """None for any."""

    @property
    def domain(self) -> str:
        """The end that all of its names share."""
        return re.sub(r"^.*\*[^.]*\.?", "", self.pattern)

    def matches(self, name: str, port: int | None) -> bool:
        return self.port in (None, port) and fnmatchcase(name.lower().rstrip("."), self.pattern)


def parse_host(text: str, place: str) -> Host:
    """From a name or a pattern, with or without a port, or from an https URL."""
    try:
        parts = urlsplit(text.strip() if "://" in text else f"https://{text.strip()}")
        name = (parts.hostname or "").rstrip(".").encode("idna").decode()
        host = Host(name, parts.port or (443 if "://" in text else None))
        is_usable = parts.scheme == "https" and host.domain
    except ValueError:
        is_usable = False
    if not is_usable or not (_NAME.fullmatch(host.pattern) or address_of(host.pattern)):
        # The value is not shown: it may hold a key.
        raise ConfigurationError(
            f"{place} should be a host that speaks HTTPS, such as llm.example.com or *.example.com"
        )
    return host


def checked_url(text: str, *, encoded: bool = False) -> URL:
    """Raises ValueError unless its host is an address, or a name that can be looked up."""
    url = URL(text, encoded=encoded)
    name = (url.raw_host or "").rstrip(".")
    if url.port == 0 or not (address_of(name) or _NAME.fullmatch(name.encode("idna").decode())):
        raise ValueError("it has no usable host")
    return url


def is_among(hosts: Iterable[Host], name: str, port: int | None) -> bool:
    return any(host.matches(name, port) for host in hosts)


def address_of(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    return address.is_loopback if (address := address_of(name)) else name == "localhost"
