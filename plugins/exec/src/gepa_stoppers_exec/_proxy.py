"""The server on loopback. It serves only callers with its secret, and only its fixed upstreams."""

from __future__ import annotations

import asyncio
import hmac
import secrets
import urllib.request
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from gepa_stoppers_meter import Format
from gepa_stoppers_meter.proxying import (
    MAX_BODY_BYTES,
    Account,
    Head,
    Part,
    Refusal,
    Request,
    Route,
    Upstream,
    aiohttp_unsent_errors,
    error_reply,
    too_large,
)

from ._calls import Calls
from ._environment import Destination

_OF_ONE_CONNECTION = frozenset(
    ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer"]
)
_SET_AFRESH = frozenset(["host", "accept-encoding", "expect", "transfer-encoding"])
_OF_THE_BODY = frozenset(["content-length", "content-encoding"])
_UNSENT = aiohttp_unsent_errors(aiohttp)
_CONNECT_SECONDS = 60.0
_IDLE_SECONDS = 4.0
"""Many servers drop a connection after five. A call that is sent on such a one counts as lost."""


class Proxy:
    calls: Calls
    """Set before anybody is told the secret."""

    def __init__(
        self, destinations: Sequence[Destination], account: Account, warn: Callable[[str], None]
    ) -> None:
        self._providers = account.providers
        self._destinations = {
            destination.provider.name: destination for destination in destinations
        }
        self._secret = secrets.token_urlsafe(24)
        self._warn = warn
        self._next_hops = {
            destination.provider.name: _next_hop(destination.base_url)
            for destination in destinations
        }

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Gives the URL to which a provider's name is added."""
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(
                sock_connect=_CONNECT_SECONDS
            ),  # The rest is the client's.
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["Accept", "Content-Type", "User-Agent"],
        )
        # An access log would hold the secret.
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        async with self._session:
            await runner.setup()
            try:
                await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
                yield f"http://127.0.0.1:{runner.addresses[0][1]}/{self._secret}/"
            finally:
                await runner.cleanup()

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        _, secret, name, path = [*incoming.raw_path.split("/", 3), "", "", ""][:4]
        if not hmac.compare_digest(secret.encode(errors="replace"), self._secret.encode()):
            return _refusal(Format(), 403, "this is not the address of this run")
        segments = unquote(path.partition("?")[0]).replace("\\", "/").split("/")
        if (destination := self._destinations.get(name)) is None or ".." in segments:
            return _refusal(Format(), 404, "no provider has this path")
        request = Request(incoming.method, destination.url_of(f"/{path}"), incoming.headers)
        route = self._providers.route(request, destination.provider)
        try:
            return await self._forward(incoming, destination, request, route)
        except Refusal as refusal:
            self._warn(f"Refused a call: {refusal}")
            return _refusal(route.format if route else Format(), refusal.status, str(refusal))
        except (aiohttp.ClientError, OSError) as error:
            # The client sees what it would have seen: a connection that broke. It may try again.
            if isinstance(error, _UNSENT):
                self._warn(f"Cannot reach {request.origin}: {type(error).__name__}")
            if incoming.transport is not None:
                incoming.transport.close()
            return web.Response(status=502)

    async def _forward(
        self,
        incoming: web.BaseRequest,
        destination: Destination,
        request: Request,
        route: Route | None,
    ) -> web.StreamResponse:
        if request.is_websocket:
            raise Refusal(f"the proxy cannot meter the WebSocket {request.path!r}")
        if incoming.headers.get("Expect", "").lower() == "100-continue":
            await incoming.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        send = partial(self._send, destination, request)
        if route is None:
            async with send(incoming.content if incoming.body_exists else None, None) as (
                head,
                chunks,
            ):
                return await _respond(incoming, _free_reply(destination, head, chunks))
        content = await _read(incoming)
        if self.calls.is_closed:  # The command is being ended, and might store a refusal.
            await asyncio.Event().wait()
        with self.calls.reply(request, route, content, Upstream(send, _UNSENT)) as pending:
            return await _respond(incoming, _without_keys(destination, pending.parts()))

    @asynccontextmanager
    async def _send(
        self,
        destination: Destination,
        request: Request,
        content: bytes | aiohttp.StreamReader | None,
        path: str | None,
    ) -> AsyncIterator[tuple[Head, AsyncIterator[bytes]]]:
        # aiohttp has decompressed the body, if it had to.
        is_as_it_came = not isinstance(content, bytes) and "content-encoding" not in request.headers
        dropped = _OF_ONE_CONNECTION | _SET_AFRESH | (set() if is_as_it_came else _OF_THE_BODY)
        headers = [
            (name, destination.with_real_keys(text))
            for name, text in request.headers.items()
            if name.lower() not in dropped
        ]
        address, mark, query = request.url_with(path).partition("?")
        url = URL(address + mark + destination.with_real_keys(query), encoded=True)
        if url.user is not None and "authorization" in request.headers:
            # As in httpx, a password in the base URL replaces the client's own header.
            headers = [pair for pair in headers if pair[0].lower() != "authorization"]
        async with self._session.request(
            request.method,
            url,
            data=content,
            headers=headers,
            allow_redirects=False,  # A redirect must not take a key to another server.
            proxy=self._next_hops[destination.provider.name],
        ) as response:
            pairs = [
                (name, destination.without_real_keys(text.encode(errors="replace")).decode())
                for name, text in response.headers.items()
                if name.lower() not in _OF_ONE_CONNECTION
            ]
            yield Head(response.status, pairs), response.content.iter_any()


async def _read(incoming: web.BaseRequest) -> bytes:
    content = bytearray()
    if (incoming.content_length or 0) > MAX_BODY_BYTES:
        raise too_large()
    async for chunk in incoming.content.iter_any():
        content += chunk
        if len(content) > MAX_BODY_BYTES:
            raise too_large()
    return bytes(content)


async def _without_keys(
    destination: Destination, parts: AsyncIterator[Part]
) -> AsyncIterator[Part]:
    async for part in parts:
        yield part if isinstance(part, Head) else destination.without_real_keys(part)


async def _free_reply(
    destination: Destination, head: Head, chunks: AsyncIterator[bytes]
) -> AsyncIterator[Part]:
    yield head.decoded()
    if head.status >= 400:  # Whole, so that a key cannot be split between two chunks.
        yield destination.without_real_keys(b"".join([chunk async for chunk in chunks]))
    async for chunk in chunks:
        yield destination.without_real_keys(chunk)


async def _respond(incoming: web.BaseRequest, parts: AsyncIterator[Part]) -> web.StreamResponse:
    response = web.StreamResponse()
    async for part in parts:
        if isinstance(part, Head):
            # With no length, since taking a key out of the body changes that.
            response = web.StreamResponse(status=part.status, headers=list(part.decoded().headers))
            await response.prepare(incoming)
        else:
            await response.write(part)
    return response


def _refusal(format: Format, status: int, message: str) -> web.StreamResponse:
    head, body = error_reply(format, status, message)
    return web.Response(status=status, headers=list(head.headers), body=body)


def _next_hop(url: str) -> str | None:
    """The HTTP proxy that the command's own client would have used."""
    parts, proxies = urlsplit(url), urllib.request.getproxies()
    if urllib.request.proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    return proxies.get(parts.scheme) or proxies.get("all")
