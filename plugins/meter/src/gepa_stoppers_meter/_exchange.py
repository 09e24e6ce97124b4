"""One client's request, from the moment that it is taken for a call until its client has left."""

from __future__ import annotations

import threading

from gepa_stoppers import EvolutionError, ModelCall

from ._call import Deliver, MeteredCall, parse
from ._formats.base import Json
from ._http import Part, Refusal, Request, Upstream
from ._kept import KeptReplies
from ._routes import Route
from ._scope import Scope


class Exchange:
    """What a client library's patch, or a proxy, has to deal with.

    Making one raises `Refusal` for a body that cannot be read.
    """

    def __init__(
        self,
        call: ModelCall,
        scope: Scope,
        request: Request,
        route: Route,
        content: bytes,
        body: Json | None = None,
    ) -> None:
        body = parse(content, route) if body is None else body
        self.metered = MeteredCall(call, scope, request, route, content, body)
        self._kept: KeptReplies | None = scope.kept
        self._keys = self._kept.take(self.metered) if self._kept else []
        self.key = self._keys[0] if self._keys else None
        """Shared by a request and its retries, if their reply is to be kept."""
        self._is_over = threading.Lock()

    async def answer(self, upstream: Upstream, deliver: Deliver) -> list[Part]:
        """`deliver` the reply as it comes, but for the rest that is returned.

        For a blocking call, whose upstream blocks too, this never yields to an event loop.
        """
        metered = self.metered
        try:
            if self._kept and self.key:
                answer = await self._kept.answer(self._keys, metered, upstream, deliver)
            else:
                answer = await metered.make(upstream, deliver)
        except Exception as error:
            self._end(was_answered=False)
            if isinstance(error, EvolutionError) and not isinstance(error, Refusal):
                metered.call.fail(error)  # Such as a journal that cannot be written.
            await metered.call.until_told()
            raise
        await metered.call.until_told()
        self._end(was_answered=answer.whole is not None)
        return answer.rest

    def client_left(self, *, gave_up: bool) -> None:
        """If it `gave_up`, the next such request is taken for its retry, and gets this reply."""
        self._end(was_answered=not gave_up and self.metered.has_streamed_some)

    def _end(self, *, was_answered: bool) -> None:
        if self._is_over.acquire(blocking=False) and self._kept and not was_answered:
            self._kept.give_back(self._keys)
