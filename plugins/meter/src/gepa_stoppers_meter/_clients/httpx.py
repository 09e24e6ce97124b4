"""httpx and httpx2, which have one design. Most SDKs send with one of them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from typing import Any

from .._http import Head, Request, Upstream
from .intercept import PossibleCall
from .patching import Patch
from .relays import AsyncRelay, BlockingRelay

_UNSENT = (
    "ConnectError",
    "ConnectTimeout",
    "LocalProtocolError",
    "PoolTimeout",
    "ProxyError",
    "UnsupportedProtocol",
)


def patches(httpx: Any) -> Iterator[Patch]:
    """A client picks a transport for each request, so those that were made earlier are covered."""

    class Body(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, relay: Any) -> None:
            self._relay = relay

        def __iter__(self) -> Iterator[bytes]:
            yield from self._relay

        def __aiter__(self) -> AsyncIterator[bytes]:
            chunks: AsyncIterator[bytes] = aiter(self._relay)
            return chunks

        def close(self) -> None:
            self._relay.close()

        async def aclose(self) -> None:
            self._relay.close()

    def metered(original: Any, _: object, args: Any, kwargs: Any) -> _Transport:
        return _Transport(original(*args, **kwargs), httpx, Body)

    yield Patch(httpx.Client, "_transport_for_url", metered)
    yield Patch(httpx.AsyncClient, "_transport_for_url", metered)


class _Transport:
    """Stands in for a client's own transport, for one request."""

    def __init__(self, transport: Any, httpx: Any, body_type: type) -> None:
        self._transport, self._httpx, self._body_type = transport, httpx, body_type
        self._unsent = tuple(getattr(httpx, name) for name in _UNSENT)
        self._extensions: dict[str, object] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def handle_request(self, request: Any) -> Any:
        suspect = PossibleCall.of(_request(request))
        if not (exchange := suspect and suspect.exchange(request.read(), blocking=True)):
            return self._transport.handle_request(request)

        @contextmanager
        def send(content: bytes, path: str | None) -> Iterator[tuple[Head, Iterator[bytes]]]:
            sent = self._with(request, content, path)
            with closing(self._transport.handle_request(sent)) as response:
                yield self._head(response), response.iter_bytes()

        relay = BlockingRelay(exchange, send, self._unsent)
        return self._response(relay.head, relay)

    async def handle_async_request(self, request: Any) -> Any:
        suspect = PossibleCall.of(_request(request))
        if not (exchange := suspect and suspect.exchange(await request.aread(), blocking=False)):
            return await self._transport.handle_async_request(request)

        @asynccontextmanager
        async def send(
            content: bytes, path: str | None
        ) -> AsyncIterator[tuple[Head, AsyncIterator[bytes]]]:
            response = await self._transport.handle_async_request(
                self._with(request, content, path)
            )
            async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
                yield self._head(response), chunks

        relay = AsyncRelay(exchange, Upstream(send, self._unsent))
        return self._response(await relay.start(), relay)

    def _with(self, request: Any, content: bytes, path: str | None) -> Any:
        if content is request.content:
            return request
        stale = ("content-length", "transfer-encoding")
        headers = [pair for pair in request.headers.multi_items() if pair[0] not in stale]
        return self._httpx.Request(
            "POST",
            _request(request).url_with(path),
            headers=headers,
            content=content,
            extensions=request.extensions,
        )

    def _head(self, response: Any) -> Head:
        self._extensions = response.extensions
        pairs = response.headers.raw
        return Head(response.status_code, [(n.decode(), v.decode("latin-1")) for n, v in pairs])

    def _response(self, head: Head, relay: object) -> Any:
        extensions = dict(self._extensions)
        if head.status != 200:  # It may stand in for a 200.
            extensions.pop("reason_phrase", None)
        headers = [(name.encode(), text.encode("latin-1")) for name, text in head.headers]
        body = self._body_type(relay)
        return self._httpx.Response(
            head.status, headers=headers, stream=body, extensions=extensions
        )


def _request(request: Any) -> Request:
    return Request(request.method, str(request.url), request.headers)
