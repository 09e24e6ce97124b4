"""aiohttp, with which google-genai sends when it is async."""

from __future__ import annotations

import asyncio
import copy
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any

from .._http import Head, Request, Upstream
from .intercept import PossibleCall
from .patching import Patch
from .relays import AsyncRelay


def patches(aiohttp: Any) -> Iterator[Patch]:
    """The meter is the innermost middleware, so it sees each retry that the others make."""

    def metered(original: Any, session: Any, args: Any, kwargs: Any) -> Any:
        given = kwargs.get("middlewares")
        middlewares = (*((session._middlewares or ()) if given is None else given), _middleware)
        return original(*args, **kwargs | {"middlewares": middlewares})

    yield Patch(aiohttp.ClientSession, "_request", metered)


def unsent_errors(aiohttp: Any) -> tuple[type[BaseException], ...]:
    names = ("ClientConnectorError", "ConnectionTimeoutError", "ClientHttpProxyError", "InvalidURL")
    return tuple(getattr(aiohttp, name) for name in names)


async def _middleware(request: Any, handler: Any) -> Any:
    import aiohttp

    if not (suspect := PossibleCall.of(Request(request.method, str(request.url), request.headers))):
        return await handler(request)
    content = await request.body.as_bytes() if request.body else b""
    if not (exchange := suspect.exchange(content, blocking=False)):
        return await handler(request)
    responses = []

    @asynccontextmanager
    async def send(
        content: bytes, path: str | None
    ) -> AsyncIterator[tuple[Head, AsyncIterator[bytes]]]:
        request.headers["Accept-Encoding"] = "identity"  # The session may not decompress.
        request.url = type(request.url)(suspect.request.url_with(path), encoded=True)
        await request.update_body(content)
        async with await handler(request) as response:
            responses.append(response)
            # The session's timer is for the caller. Shared by two tasks, it cancels the wrong one.
            response.content._timer = aiohttp.helpers.TimerNoop()
            yield Head(response.status, [*response.headers.items()]), response.content.iter_any()

    relay = AsyncRelay(exchange, Upstream(send, unsent_errors(aiohttp)))
    head = await relay.start()
    return _response(responses[-1] if responses else _blank_response(request), head, relay)


def _blank_response(request: Any) -> Any:
    """For a call that was refused or reused, and so never sent."""
    from aiohttp import ClientResponse, HttpVersion11
    from aiohttp.helpers import TimerNoop

    options = {
        "writer": None,
        "continue100": None,
        "timer": TimerNoop(),
        "request_info": request.request_info,
        "traces": [],
        "loop": asyncio.get_running_loop(),
        "session": request.session,
        "stream_writer": SimpleNamespace(output_size=0),
    }
    taken = inspect.signature(ClientResponse).parameters  # They differ between its versions.
    response = request.response_class(
        request.method,
        request.original_url,
        **{name: options[name] for name in options if name in taken},
    )
    response.version, response._raw_headers = HttpVersion11, ()
    return response


def _response(real: Any, head: Head, relay: AsyncRelay) -> Any:
    """A copy of the real response, which the relay is still reading. SDKs check its class."""
    from multidict import CIMultiDict, CIMultiDictProxy

    response = copy.copy(real)
    response._cache, response._closed, response._released = {}, True, False
    response._headers = CIMultiDictProxy(CIMultiDict(head.headers))
    if head.status != real.status:
        response.status, response.reason = head.status, HTTPStatus(head.status).phrase
    response._connection = connection = _Connection(relay, real._timer)
    response.content = connection.content
    return response


class _Connection:
    """Has the members that a response uses, and feeds its content from the relay."""

    protocol = None

    def __init__(self, relay: AsyncRelay, timer: Any) -> None:
        from aiohttp import StreamReader

        self._relay = relay
        # The relay has the reply in memory anyway, so there is no reading to pause.
        protocol: Any = SimpleNamespace(
            connected=True, _reading_paused=False, pause_reading=_ignore, resume_reading=_ignore
        )
        self.content = StreamReader(protocol, limit=2**26, timer=timer)
        self._feeding = asyncio.create_task(self._feed())

    def add_callback(self, on_release: Callable[[], None]) -> None:
        """The session's total timeout ends with this."""
        self._feeding.add_done_callback(lambda _: on_release())

    def close(self) -> None:
        self._feeding.cancel()
        self._relay.close()

    release = close

    async def _feed(self) -> None:
        try:
            async for chunk in self._relay:
                self.content.feed_data(chunk)
            self.content.feed_eof()
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self.content.set_exception(error)


def _ignore(*_: object, **__: object) -> None:
    pass
