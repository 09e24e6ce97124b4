"""Takes a request from the command to its server, through the meter if it is a call."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import aiohttp
from aiohttp import web
from aiohttp_socks import ProxyConnectionError, ProxyError, ProxyTimeoutError
from yarl import URL

from gepa_stoppers_meter import Format, Provider
from gepa_stoppers_meter.proxying import (
    MAX_BODY_BYTES,
    Account,
    Head,
    Refusal,
    Request,
    Route,
    Upstream,
    aiohttp_unsent_errors,
    error_reply,
    too_large,
)

from ._calls import Calls, Piece
from ._environment import Environment, Keys
from ._hosts import Host, is_among
from ._outbound import Outbound

_OF_ONE_CONNECTION = frozenset(
    ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer"]
)
_SET_AFRESH = frozenset(["host", "expect", "transfer-encoding"])
_OF_THE_BODY = frozenset(["content-length", "content-encoding"])
_Errors = tuple[type[BaseException], ...]
_OF_THE_USERS_PROXY: _Errors = (
    *(aiohttp.ClientHttpProxyError, aiohttp.ClientProxyConnectionError),
    *(ProxyError, ProxyConnectionError, ProxyTimeoutError),
)
_UNSENT: _Errors = (*aiohttp_unsent_errors(aiohttp), *_OF_THE_USERS_PROXY)
_BROKEN: _Errors = (aiohttp.ClientError, OSError, *_UNSENT)
_UPGRADE_REQUIRED = 426


class Target(NamedTuple):
    url: str
    keys: Keys
    provider: Provider | None = None
    """The one that the user has said is there, if any."""
    via: Callable[[str], str] = str
    """Gives the address to which a request for a URL is sent."""


class Forwarder:
    calls: Calls
    """Set once the run has begun, and before the proxy accepts a connection."""

    def __init__(
        self,
        account: Account,
        environment: Environment,
        gateways: Sequence[Host],
        outbound: Outbound,
        warn: Callable[[str], None],
    ) -> None:
        self._providers, self._owners = account.providers, environment.owners
        self._gateways, self._outbound, self._warn = gateways, outbound, warn

    def owner_of(self, url: URL) -> Provider | None:
        """The provider whose variable names this URL. Any other gateway is taken for OpenAI's."""
        owners = (each for base, each in self._owners.items() if str(url).startswith(f"{base}/"))
        is_a_gateway = is_among(self._gateways, url.raw_host or "", url.port)
        return next(owners, self._providers.named("openai") if is_a_gateway else None)

    async def forward(self, incoming: web.BaseRequest, target: Target) -> web.StreamResponse:
        request = Request(incoming.method, target.url, incoming.headers)
        if request.is_websocket:  # On this status, clients fall back to HTTP.
            return refusal(_UPGRADE_REQUIRED, f"cannot meter the WebSocket {request.path!r}")
        route = self._providers.route(request, target.provider)
        return await self._answer(incoming, target, request, route)

    async def pass_on(self, incoming: web.BaseRequest, url: str) -> web.StreamResponse:
        """For a host that is not a model's: nothing is counted, and no key is put back."""
        request = Request(incoming.method, url, incoming.headers)
        return await self._answer(incoming, Target(url, Keys({})), request, None)

    async def _answer(
        self, incoming: web.BaseRequest, target: Target, request: Request, route: Route | None
    ) -> web.StreamResponse:
        if incoming.headers.get("Expect", "").lower() == "100-continue":
            await incoming.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        send = partial(self._send, target, request)
        try:
            if route is None:
                async with send(incoming.content if incoming.body_exists else None, None) as reply:
                    return await _respond(incoming, target.keys, _free_reply(*reply))
            content = await _read(incoming)
            if self.calls.is_closed:  # The command is being ended, and might store a refusal.
                await asyncio.Event().wait()
            upstream = Upstream(send, _UNSENT)
            with self.calls.reply(
                request, route, content, upstream, target.via(request.url)
            ) as pending:
                return await _respond(incoming, target.keys, pending.pieces())
        except Refusal as refused:
            self._warn(f"Refused a call: {refused}")
            return refusal(refused.status, str(refused), route.format if route else None)
        except _BROKEN as error:
            # The client sees what it would have seen: a connection that broke. It may try again.
            if isinstance(error, _UNSENT):
                self._warn(f"Cannot reach {request.origin}: {_cause(error)}")
            if incoming.transport is not None:
                incoming.transport.close()
            return web.Response(status=502)

    @asynccontextmanager
    async def _send(
        self,
        target: Target,
        request: Request,
        content: bytes | aiohttp.StreamReader | None,
        path: str | None,
    ) -> AsyncIterator[tuple[Head, AsyncIterator[bytes]]]:
        # aiohttp has decompressed the body, if it had to.
        is_as_it_came = not isinstance(content, bytes) and "content-encoding" not in request.headers
        dropped = _OF_ONE_CONNECTION | _SET_AFRESH | (set() if is_as_it_came else _OF_THE_BODY)
        if not request.is_signed:  # aiohttp then asks only for what it can decompress.
            dropped |= {"accept-encoding"}
        headers = [
            (name, target.keys.put_back(text))
            for name, text in request.headers.items()
            if name.lower() not in dropped
        ]
        address, mark, query = target.via(request.url_with(path)).partition("?")
        url = URL(address + mark + target.keys.put_back(query), encoded=True)
        if url.user is not None and "authorization" in request.headers:
            # As in httpx, a password in the base URL replaces the client's own header.
            headers = [pair for pair in headers if pair[0].lower() != "authorization"]
        sending = self._outbound.request(request.method, url, data=content, headers=headers)
        async with sending as response:
            pairs = [
                (name, target.keys.take_out(text.encode(errors="replace")).decode())
                for name, text in response.headers.items()
                if name.lower() not in _OF_ONE_CONNECTION
            ]
            yield Head(response.status, pairs), response.content.iter_any()


def refusal(status: int, message: str, format: Format | None = None) -> web.StreamResponse:
    head, body = error_reply(format or Format(), status, message)
    return web.Response(status=status, headers=list(head.headers), body=body)


def _cause(error: BaseException) -> str:
    """An error's own text may hold the URL, and so a key."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "it is not valid")
        return f"its certificate was refused ({why})"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"your proxy answered with status {error.status}"
    if isinstance(error, _OF_THE_USERS_PROXY):
        return "your proxy made no connection"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name was not found"
    return type(error).__name__


async def _read(incoming: web.BaseRequest) -> bytes:
    content = bytearray()
    if (incoming.content_length or 0) > MAX_BODY_BYTES:
        raise too_large()
    try:
        async for chunk in incoming.content.iter_any():
            content += chunk
            if len(content) > MAX_BODY_BYTES:
                raise too_large()
    except web.RequestPayloadError:
        raise Refusal("the body of a request to a model cannot be decoded") from None
    return bytes(content)


async def _free_reply(head: Head, chunks: AsyncIterator[bytes]) -> AsyncIterator[Piece]:
    if head.status >= 400:  # Whole, so that a key cannot be split between two chunks.
        yield Piece([head, *[chunk async for chunk in chunks]], is_last=True)
        return
    yield Piece([head])
    async for chunk in chunks:
        yield Piece([chunk])


class _BegunStream(web.StreamResponse):
    """Its head goes out with its first bytes. Each write wakes the client, which takes time."""

    _send_headers_immediately = False


async def _respond(
    incoming: web.BaseRequest, keys: Keys, pieces: AsyncIterator[Piece]
) -> web.StreamResponse:
    response = web.StreamResponse()
    async for parts, is_last in pieces:
        body = keys.take_out(b"".join(part for part in parts if isinstance(part, bytes)))
        if parts and isinstance(parts[0], Head):
            # Without its length, since taking a key out of the body changes that.
            status, headers = parts[0].status, list(parts[0].decoded().headers)
            if is_last:
                response = web.Response(status=status, headers=headers, body=body)
                continue
            response = (_BegunStream if body else web.StreamResponse)(
                status=status, headers=headers
            )
            await response.prepare(incoming)
        if is_last:
            await response.write_eof(body)
        elif body:
            await response.write(body)
    return response
