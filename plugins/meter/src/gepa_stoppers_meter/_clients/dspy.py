"""DSPy's own transport."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from http.client import responses as reasons
from typing import Any

from .._exchange import Exchange
from .._http import Head, Request, Upstream
from .intercept import PossibleCall
from .patching import Patch
from .relays import AsyncRelay, BlockingRelay


def patches(transports: Any) -> Iterator[Patch]:
    unsent = (transports.ConnectError,)

    def metered(original: Any, _: object, args: Any, kwargs: Any) -> Any:
        request = args[0] if args else kwargs["request"]
        if not (exchange := _exchange(request, blocking=True)):
            return original(request)

        @contextmanager
        def send(content: bytes, path: str | None) -> Iterator[tuple[Head, Iterator[bytes]]]:
            with original(_with(request, content, path)) as response:
                yield Head(response.status, response.headers), iter(response)

        relay = BlockingRelay(exchange, send, unsent)
        return transports.TransportResponse(
            **_fields(relay.head), chunks=iter(relay), release=lambda _: relay.close()
        )

    async def metered_async(original: Any, _: object, args: Any, kwargs: Any) -> Any:
        request = args[0] if args else kwargs["request"]
        if not (exchange := _exchange(request, blocking=False)):
            return await original(request)

        @asynccontextmanager
        async def send(
            content: bytes, path: str | None
        ) -> AsyncIterator[tuple[Head, AsyncIterator[bytes]]]:
            async with await original(_with(request, content, path)) as response:
                yield Head(response.status, response.headers), aiter(response)

        async def release(_: bool) -> None:
            relay.close()

        relay = AsyncRelay(exchange, Upstream(send, unsent))
        fields = _fields(await relay.start())
        return transports.AsyncTransportResponse(**fields, chunks=aiter(relay), release=release)

    yield Patch(transports.StdlibTransport, "stream", metered)
    yield Patch(transports.StdlibAsyncTransport, "_do_stream", metered_async)


def _exchange(request: Any, *, blocking: bool) -> Exchange | None:
    headers = {name.lower(): text for name, text in request.headers}
    suspect = PossibleCall.of(Request(request.method, request.url, headers))
    return suspect.exchange(request.body, blocking=blocking) if suspect else None


def _with(request: Any, content: bytes, path: str | None) -> Any:
    url = Request("POST", request.url, {}).url_with(path)
    headers = [pair for pair in request.headers if pair[0].lower() != "content-length"]
    return replace(request, url=url, headers=headers, body=content)


def _fields(head: Head) -> dict[str, object]:
    reason, headers = reasons.get(head.status, ""), list(head.headers)
    return {"status": head.status, "reason": reason, "headers": headers, "http_version": "HTTP/1.1"}
