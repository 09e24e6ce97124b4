"""Middleware that makes each request of a web service a run of its own."""

from __future__ import annotations

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from contextvars import Context, copy_context
from functools import partial
from typing import Any

import anyio

from gepa_stoppers import Result, Run, StopReason, Supervisor, build_observers, build_policy

from ._meter import meter

__all__ = ["MeterMiddleware"]

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]
_App = Callable[[_Message, _Receive, _Send], Awaitable[None]]

_HOLD_SECONDS = 2.0
_TRY_AGAIN_LATER = 1013  # A WebSocket's close code.


class MeterMiddleware:
    """Counts the model calls of each request, its streamed body and its background tasks.

    `policy` and `labels` may each be a function of the ASGI scope, sync or async. A policy function
    that gives None leaves its request alone. The other options are those of `meter()`.
    """

    def __init__(
        self,
        app: _App,
        policy: object,
        *,
        labels: Mapping[str, str] | Callable[[Any], Any] | None = None,
        observers: object = None,
        plugins: Iterable[object] = (),
        **options: Any,
    ) -> None:
        self._app, self._policy, self._labels = app, policy, labels
        self._observers, self._plugins = observers, list(plugins)
        self._meter = meter(**options)  # One for all, so that what it learns of a server lasts.
        build_observers(observers, plugins=self._plugins)  # A mistake shows now, not in a request.
        if not _is_a_function(policy):
            build_policy(policy, plugins=self._plugins)

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "lifespan" or (policy := await _of(scope, self._policy)) is None:
            await self._app(scope, receive, send)
            return
        supervisor = Supervisor(
            policy,
            labels=await _of(scope, self._labels),
            observers=self._observers,
            plugins=self._plugins,
            supplies=("tokens", "cost"),
            kind="request",
            counts_calls_as="iteration",
        )
        outside = copy_context()
        async with self._meter, supervisor as run:
            response = _Response(_as_if_in(outside, send), run)
            await response.of(partial(self._app, scope, _as_if_in(outside, receive)))
            if not run.is_unwinding:
                return
        assert run.result is not None
        await response.refuse(scope, send, run.result)


def _as_if_in(outside: Context, function: Callable[..., Awaitable[Any]]) -> Any:
    """For the server's `send` and `receive`, which must not be called inside this request's run.

    uvicorn sets up a connection's next read in them, and asyncio gives that read their context. The
    next request on the connection would then be a part of this run.
    """
    changed = (name for name, value in copy_context().items() if outside.get(name) is not value)
    before = {variable: outside.run(variable.get) for variable in changed}

    async def call(*args: object) -> Any:
        present = {variable: variable.get() for variable in before}
        for variable, value in before.items():
            variable.set(value)
        try:
            return await function(*args)
        finally:
            for variable, value in present.items():
                variable.set(value)

    return call


class _Response:
    """A stream's status is sent before its first call is made, so it is held back for a moment."""

    def __init__(self, send: _Send, run: Run) -> None:
        self._send, self._run = send, run
        self._held: _Message | None = None
        self._is_holding = anyio.Event()
        self._in_order = anyio.Lock()
        self._has_begun = False
        self._is_sized = False
        """Whether it is an answer with a stated length, so that a client would notice a cut."""

    async def of(self, app: Callable[[_Send], Awaitable[None]]) -> None:
        """Other middleware may turn a stop into an error of its own, or into the body's end."""
        errors = None
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._release_soon)
                await app(self._take)
                await self._pass_on()
                tasks.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            errors = group.split(Exception)[1] if self._run.is_unwinding else group
        if errors:
            raise errors.exceptions[0]  # The app's own, as its handlers expect it.

    async def refuse(self, scope: _Message, send: _Send, result: Result) -> None:
        """A response that has begun is left unfinished, so that nobody takes it for whole."""
        if scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": _TRY_AGAIN_LATER})
        elif not self._has_begun:
            is_a_limit = result.stop_reason is not StopReason.ERROR and not result.interrupted
            # The explanation has amounts, which may be another's business.
            names = [cause.name for cause in result.stopped_by]
            body = json.dumps({"detail": "This request was stopped.", "stopped_by": names}).encode()
            headers = [
                (b"content-type", b"application/json"),
                (b"content-length", b"%d" % len(body)),
            ]
            status = 429 if is_a_limit else 503
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": body})

    async def _take(self, message: _Message) -> None:
        if message["type"] == "http.response.start":
            names = {name.lower() for name, _ in message.get("headers", ())}
            self._is_sized = b"content-length" in names and message["status"] < 500
            self._held = message
            self._is_holding.set()
        else:
            await self._pass_on(message)

    async def _release_soon(self) -> None:
        await self._is_holding.wait()
        await anyio.sleep(_HOLD_SECONDS)
        # A call that waits for room may yet be refused, and no event tells of that wait's end.
        while self._run.waiting:  # noqa: ASYNC110
            await anyio.sleep(_HOLD_SECONDS)
        await self._pass_on()

    async def _pass_on(self, message: _Message | None = None) -> None:
        async with self._in_order:
            if self._run.is_unwinding and not self._is_sized:
                return
            held, self._held = self._held, None
            self._has_begun |= held is not None
            for each in filter(None, (held, message)):
                await self._send(each)


def _is_a_function(given: object) -> bool:
    return inspect.isroutine(given) or isinstance(given, partial)


async def _of(scope: _Message, given: Any) -> Any:
    answer = given(scope) if _is_a_function(given) else given
    return await answer if inspect.isawaitable(answer) else answer
