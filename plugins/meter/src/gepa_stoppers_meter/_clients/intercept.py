"""Decides whether a request that a library is about to send is a call to be metered."""

from __future__ import annotations

from typing import NamedTuple

from gepa_stoppers import ModelCall

from .. import _scope
from .._call import parse
from .._exchange import Exchange
from .._http import Refusal, Request
from .._routes import Route, UnknownEndpoint
from .._scope import Scope
from . import processes


class PossibleCall(NamedTuple):
    """A request that looks like a model call. Only such a request's body is read."""

    request: Request
    route: Route
    scope: Scope

    @classmethod
    def of(cls, request: Request) -> PossibleCall | None:
        scope = _scope.current.get() or next(iter(_scope.of_the_main_thread[-1:]), None)
        route = scope and scope.account.providers.route(request)
        return cls(request, route, scope) if scope and route else None

    def exchange(self, content: bytes, *, blocking: bool) -> Exchange | None:
        """None if it is to be sent untouched. A refusal ends the run, or SDKs would retry it."""
        request, route, scope = self
        try:
            body, problem = parse(content, route), None
        except Refusal as refusal:
            body, problem = {}, refusal
        if not (route.is_sure or route.format.is_a_call(body)):
            return None
        is_readable = not (
            isinstance(route.format, UnknownEndpoint) or route.format.is_queued(body)
        )
        if scope.step and is_readable:
            scope.step.hand_over()
        call = processes.model_call(request.url, blocking=blocking)
        if not self._is_ours(call):
            return None
        if problem:
            call.fail(problem)
        if request.is_websocket:
            if call.needs and not scope.settings(call).get("allow_unbounded"):
                call.fail(Refusal(f"spend is limited, but {request.path!r} is a WebSocket"))
            message = f"{request.path!r} is a WebSocket, so it is not counted"
            scope.accounts[-1].memory.warn_once("websocket", message)
            return None
        return Exchange(call, scope, request, route, content, body)

    def _is_ours(self, call: ModelCall) -> bool:
        if call.is_inside_a_call:
            return False
        if not call.has_payer:
            call.warn_if_unseen()
        return call.has_payer and (
            _scope.current.get() is not None or call.is_guess or processes.is_refusing()
        )
