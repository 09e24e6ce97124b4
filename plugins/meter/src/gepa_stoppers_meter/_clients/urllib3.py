"""requests and botocore, which both send with urllib3, and hand their callers its response."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import responses as reasons
from types import SimpleNamespace
from typing import Any

from .._exchange import Exchange
from .._http import Head, Request
from .._replies import is_stream
from .intercept import PossibleCall
from .patching import Patch
from .relays import BlockingRelay


class _Body(io.RawIOBase):
    """Has the members of urllib3's response that these libraries use."""

    def __init__(self, relay: BlockingRelay) -> None:
        from urllib3._collections import HTTPHeaderDict

        self.status, self.reason = relay.head.status, reasons.get(relay.head.status, "")
        self.headers = HTTPHeaderDict(relay.head.headers)
        self._original_response = SimpleNamespace(msg=self.headers)  # Where requests finds cookies.
        self._relay, self._unread = relay, b""

    def get_redirect_location(self) -> bool:
        return False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._unread = self._unread or next(filter(None, self._relay), b"")
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def read(self, amt: int | None = None, **_: object) -> bytes:
        return super().read(-1 if amt is None else amt) or b""

    def stream(self, amt: int | None = 1 << 16, **_: object) -> Iterator[bytes]:
        return iter(partial(self.read, amt or 1 << 16), b"")

    def close(self) -> None:
        self._relay.close()

    release_conn = close


def requests_patches(adapters: Any) -> Iterator[Patch]:
    def metered(original: Any, adapter: Any, args: Any, kwargs: Any) -> Any:
        request, *rest = args or [kwargs.pop("request")]
        methods = (retry := adapters.Retry.from_int(adapter.max_retries)).allowed_methods
        if (methods and "POST" not in methods) or not _possible_call(request):
            return once(original, adapter, request, rest, kwargs)
        # urllib3 would send it again under one reservation, so the retries are made out here.
        single = object.__new__(type(adapter))
        vars(single).update(vars(adapter), max_retries=adapters.Retry(0, read=False))
        send = partial(original.__func__, single)
        attempt = partial(once, send, adapter, request, rest, kwargs)
        return _with_retries(attempt, retry, request, adapters)

    def once(original: Any, adapter: Any, request: Any, rest: Any, kwargs: Any) -> Any:
        if not (exchange := _exchange(request)):
            return original(request, *rest, **kwargs)

        @contextmanager
        def send(content: bytes, path: str | None) -> Iterator[tuple[Head, Iterator[bytes]]]:
            changed = request.copy()
            changed.url, changed.body = exchange.metered.request.url_with(path), content
            changed.prepare_content_length(content)
            with _telling_unsent(adapters):
                response = original(changed, *rest, **kwargs)
            with response:
                head = Head(response.status_code, list(response.raw.headers.iteritems()))
                # Asked for more than a byte of a stream that is not in chunks, it waits for them.
                is_unframed = "event-stream" in head.content_type and not response.raw.chunked
                yield head, response.iter_content(1 if is_unframed else None)

        try:
            return adapter.build_response(request, _Body(BlockingRelay(exchange, send, (_Unsent,))))
        except _Unsent as unsent:
            raise unsent.args[0] from unsent.args[0].__cause__

    yield Patch(adapters.HTTPAdapter, "send", metered)


def _with_retries(attempt: Callable[[], Any], retry: Any, request: Any, adapters: Any) -> Any:
    """urllib3's `Retry` decides and waits, and the last error is the one that requests gives."""
    while True:
        try:
            response = attempt()
        except (adapters.ConnectionError, adapters.ReadTimeout) as error:
            cause = error.args[0]
            cause = cause.reason if isinstance(cause, adapters.MaxRetryError) else cause
            try:
                retry = retry.increment(request.method, request.path_url, error=cause)
            except adapters.MaxRetryError as exhausted:
                is_a_timeout = isinstance(error, adapters.ReadTimeout)
                kind = adapters.ConnectionError if is_a_timeout else type(error)
                raise kind(exhausted, request=request) from None
            except type(cause):  # It is of a kind that is not retried.
                raise error from None
            retry.sleep()
            continue
        names_a_wait = "Retry-After" in response.headers
        if not retry.is_retry(request.method, response.status_code, names_a_wait):
            return response
        try:
            retry = retry.increment(request.method, request.path_url, response.raw)
        except adapters.MaxRetryError as exhausted:
            if retry.raise_on_status:
                raise adapters.RetryError(exhausted, request=request) from None
            return response
        retry.sleep(response.raw)


def botocore_patches(endpoint: Any) -> Iterator[Patch]:
    from botocore import exceptions, httpsession
    from botocore.awsrequest import AWSResponse
    from botocore.response import StreamingBody

    names = ("EndpointConnectionError", "ConnectTimeoutError", "ProxyConnectionError")
    unsent = tuple(getattr(exceptions, name) for name in names)

    def create(original: Any, _: object, args: Any, kwargs: Any) -> Any:
        """The request is signed here, so one with another body has to be made here too."""
        params, *rest = args
        request = original(*args, **kwargs)
        request.with_body = lambda body: original(params | {"body": body}, *rest, **kwargs)
        return request

    def chunks_of(response: Any, is_unread: bool, has_events: bool) -> Iterator[bytes]:
        if is_unread and has_events:
            yield from response.raw.stream()
        elif is_unread:  # Only this class notices that a body is shorter than its stated length.
            yield StreamingBody(response.raw, response.headers.get("content-length")).read()
        else:
            yield response.content

    def metered(original: Any, _: object, args: Any, kwargs: Any) -> Any:
        request = args[0] if args else kwargs["request"]
        if not (exchange := _exchange(request)):
            return original(request)

        @contextmanager
        def send(content: bytes, _: str | None) -> Iterator[tuple[Head, Iterator[bytes]]]:
            is_same = content == _content(request)
            response = original(request if is_same else request.with_body(content))
            with closing(response.raw):
                head = Head(response.status_code, list(response.headers.items()))
                yield head, chunks_of(response, request.stream_output, is_stream(head))

        body = _Body(BlockingRelay(exchange, send, unsent, can_sign=hasattr(request, "with_body")))
        return AWSResponse(request.url, body.status, body.headers, body)

    yield Patch(endpoint.Endpoint, "create_request", create)
    yield Patch(httpsession.URLLib3Session, "send", metered)


class _Unsent(Exception):
    """Carries one of requests' errors, whose class does not say if the server had the request."""


@contextmanager
def _telling_unsent(adapters: Any) -> Iterator[None]:
    try:
        yield
    except adapters.ConnectionError as error:
        reason = getattr(error.args[0], "reason", None) if error.args else None
        if isinstance(error, adapters.ProxyError) or isinstance(
            reason, adapters.ConnectTimeoutError
        ):
            raise _Unsent(error) from None
        raise


def _possible_call(request: Any) -> PossibleCall | None:
    headers = {
        name.lower(): text.decode("latin-1") if isinstance(text, bytes) else text
        for name, text in request.headers.items()
    }
    return PossibleCall.of(Request(request.method, request.url, headers))


def _exchange(request: Any) -> Exchange | None:
    suspect = _possible_call(request)
    return suspect.exchange(_content(request), blocking=True) if suspect else None


def _content(request: Any) -> bytes:
    """A body that can be read only once is put back as bytes."""
    body = request.body or b""
    if not isinstance(body, str | bytes | bytearray):
        body = request.body = _read(body) if hasattr(body, "read") else b"".join(body)
        request.headers.pop("Transfer-Encoding", None)
        request.headers["Content-Length"] = str(len(body))
    return body.encode() if isinstance(body, str) else bytes(body)


def _read(file: Any) -> Any:
    """It is left where it was, if it can be, since botocore makes a retry from the same file."""
    if not (hasattr(file, "seekable") and file.seekable()):
        return file.read()
    start, content = file.tell(), file.read()
    file.seek(start)
    return content
