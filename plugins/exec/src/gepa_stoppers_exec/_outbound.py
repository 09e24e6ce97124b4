"""The way out: to a server directly, or through the proxy that the user's environment names."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import ipaddress
import re
import ssl
import urllib.request
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import aiohttp
from aiohttp_socks import ProxyConnector
from python_socks import ProxyError
from python_socks.async_.asyncio import Proxy as SocksProxy
from yarl import URL

from gepa_stoppers import ConfigurationError

from ._hosts import Host, address_of, is_among, is_loopback
from ._nesting import Outer
from ._roots import client_context

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
UNREACHABLE = (OSError, ProxyError)

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PROXY_SCHEMES = ("http", "https", "socks", "socks4", "socks4a", "socks5", "socks5h")
_CONNECT_SECONDS = 60.0
_IDLE_SECONDS = 4.0
"""Many servers drop a connection after five. A call that is sent on such a one counts as lost."""
_CHUNK_BYTES = 256 << 10

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Outbound:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        given = urllib.request.getproxies()
        self._proxies: dict[str, URL] = {
            it: _proxy(it, given[it]) for it in ("http", "https", "all") if it in given
        }
        self._exempt = given.get("no", "").replace(",", " ").split()
        self._outer_hosts = Outer.read().hosts
        self._sessions: dict[URL | None, aiohttp.ClientSession] = {}

    def variables(self, proxy: str, own_address: str, hosts: Iterable[Host]) -> dict[str, str]:
        """Those that send the command's HTTPS to `proxy`, with no exemption for these `hosts`."""
        hosts, entries = list(hosts), list(dict.fromkeys([*self._exempt, *_LOOPBACK]))
        kept = [each for each in entries if not any(_may_exempt(each, host) for host in hosts)]
        own = [] if "127.0.0.1" in kept else [own_address]
        # Most clients heed a star only if it stands alone.
        variables = {"NO_PROXY": "*" if "*" in kept else ",".join([*kept, *own])}
        if hosts:
            variables |= {"HTTPS_PROXY": proxy}
        if kept != entries and self._proxies.keys() & {"http", "all"}:
            # Plain HTTP has lost those exemptions too, so it comes to us, who still apply them.
            variables |= {"HTTP_PROXY": proxy}
        return variables | {name.lower(): text for name, text in variables.items()}

    def request(self, method: str, url: URL, **options: Any) -> Any:
        """As aiohttp's. It follows no redirect, which could take a key to another server."""
        hop = self._next_hop(url)
        socks = hop if hop and hop.scheme.startswith("socks") else None
        if socks not in self._sessions:
            self._sessions[socks] = self._new_session(socks)
        is_secure = "https" in (url.scheme, hop and hop.scheme)
        return self._sessions[socks].request(
            method,
            url,
            proxy=None if socks else hop,
            ssl=self._tls if is_secure else True,
            allow_redirects=False,
            **options,
        )

    async def tunnel(self, target: URL) -> tuple[Connection, bytes]:
        """A connection, and the reply to the client's CONNECT unless a proxy will send one."""
        hop, host, port = self._next_hop(target), target.raw_host or "", target.port or 443
        async with asyncio.timeout(_CONNECT_SECONDS):
            if hop is None:
                return await asyncio.open_connection(host, port), ESTABLISHED
            if hop.scheme.startswith("socks"):
                url, options = _socks(hop)
                sock = await SocksProxy.from_url(url, **options).connect(host, port)
                return await asyncio.open_connection(sock=sock), ESTABLISHED
            tls = self._tls if hop.scheme == "https" else None
            reader, writer = await asyncio.open_connection(hop.raw_host, hop.port, ssl=tls)
        authority = f"{target.host_subcomponent}:{port}"
        head = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n"
        if hop.user is not None:
            head += f"Proxy-Authorization: {basic(hop.user, hop.password or '')}\r\n"
        writer.write(f"{head}\r\n".encode())
        return (reader, writer), b""

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return client_context(self._environment)

    def _next_hop(self, url: URL) -> URL | None:
        """The proxy that the command's own client would have used."""
        host = Host(url.raw_host or "", url.port)
        is_direct = is_loopback(host.pattern) or any(_exempts(it, host) for it in self._exempt)
        if is_direct and not (url.scheme == "https" and is_among(self._outer_hosts, *host)):
            return None
        return self._proxies.get(url.scheme) or self._proxies.get("all")

    def _new_session(self, socks: URL | None) -> aiohttp.ClientSession:
        pool: dict[str, Any] = {"limit": 0, "keepalive_timeout": _IDLE_SECONDS}
        connector = aiohttp.TCPConnector(**pool) if socks is None else _socks_connector(socks, pool)
        return aiohttp.ClientSession(
            connector=connector,
            # How long to wait for a reply is for the command's client to say.
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["Accept", "Content-Type", "User-Agent"],
        )


async def relay(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, count: Callable[[int], None]
) -> None:
    """One direction of a tunnel. It reads no faster than it can write."""
    with contextlib.suppress(OSError):
        while chunk := await source.read(_CHUNK_BYTES):
            sink.write(chunk)
            count(len(chunk))
            await sink.drain()
        if sink.can_write_eof():
            sink.write_eof()
            return
    sink.close()


def basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def _proxy(kind: str, text: str) -> URL:
    with contextlib.suppress(ValueError):
        url = URL(text.strip() if "://" in text else f"http://{text.strip()}")
        if url.scheme in _PROXY_SCHEMES and url.raw_host:
            return url
    # The value is not shown: it may hold a password.
    raise ConfigurationError(f"{kind.upper()}_PROXY should be an http, https or socks URL")


def _socks(proxy: URL) -> tuple[str, dict[str, Any]]:
    """The library has an option where curl has the schemes socks5h and socks4a."""
    plain = proxy.scheme.rstrip("ha")
    url = str(
        proxy.with_scheme("socks5" if plain == "socks" else plain).with_port(proxy.port or 1080)
    )
    return url, {"rdns": proxy.scheme != "socks4"}


def _socks_connector(proxy: URL, pool: dict[str, Any]) -> aiohttp.TCPConnector:
    url, options = _socks(proxy)
    return ProxyConnector.from_url(url, **options, **pool)


def _exempts(entry: str, host: Host) -> bool:
    """Whether an entry of NO_PROXY covers a host."""
    if address := address_of(host.pattern):
        with contextlib.suppress(ValueError):
            return address in ipaddress.ip_network(entry, strict=False)
    exempt = {"no": entry if entry == "*" else entry.lstrip("*")}
    name = f"{host.pattern}:{host.port or 443}"
    return bool(urllib.request.proxy_bypass_environment(name, exempt))  # type: ignore[attr-defined]


def _may_exempt(entry: str, host: Host) -> bool:
    """Whether any client might take the entry to cover any of the host's names.

    Some compare only the ends of names, and some allow a scheme.
    """
    name = re.sub(r"^\w+://|:\d+$", "", entry.lower()).strip("*.")
    is_within = "*" in host.pattern and name.endswith(host.domain)
    return is_within or host.domain.endswith(name) or _exempts(entry, Host(host.domain, host.port))
