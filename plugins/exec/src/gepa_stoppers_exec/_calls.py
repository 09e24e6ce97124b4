"""Hands the command's calls to the meter, each in a task that outlives a client that has left."""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from gepa_stoppers import ModelCall, Stopped
from gepa_stoppers_meter.proxying import (
    GIVE_WAY_SECONDS,
    READ_ON_SECONDS,
    Exchange,
    Head,
    Part,
    Request,
    Route,
    Scope,
    Upstream,
    error_reply,
)

_KEEP_ALIVE_SECONDS = 5.0
_STOPPED = 400
"""Agents retry on most other statuses, or take them for a login that has expired."""


class Piece(NamedTuple):
    """All of a reply that has come since the last piece, which can go out in one write."""

    parts: Sequence[Part]
    is_last: bool = False


class PendingReply:
    """A call, and the parts of its reply that its client has yet to be sent.

    If a stop refuses the call, no part ever comes, so the command cannot save an error as a result.
    Only an agent is told, since it needs the error to keep its session.
    """

    def __init__(
        self, exchange: Exchange, upstream: Upstream, context: contextvars.Context
    ) -> None:
        self.exchange = exchange
        self.was_refused = False
        self._has_left = self._has_head = self._was_told = False
        self._items: asyncio.Queue[Part | Exception | None] = asyncio.Queue()
        """None follows the last part."""
        self._loop = asyncio.get_running_loop()
        self.task = asyncio.create_task(self._make(upstream), context=context)

    async def pieces(self) -> AsyncIterator[Piece]:
        metered, has_begun = self.exchange.metered, False
        while True:
            needs_keeping_alive = has_begun and metered.is_held_back and metered.format.keep_alive
            try:
                async with asyncio.timeout(_KEEP_ALIVE_SECONDS if needs_keeping_alive else None):
                    items = [await self._items.get()]
            except TimeoutError:
                items = [metered.format.keep_alive]
            items += [self._items.get_nowait() for _ in range(self._items.qsize())]
            yield Piece([it for it in items if isinstance(it, Head | bytes)], items[-1] is None)
            if items[-1] is None:
                return
            if isinstance(items[-1], Exception):
                raise items[-1]
            has_begun = True

    @cached_property
    def is_agent_turn(self) -> bool:
        """Whether it streams the next turn of a conversation with tools."""
        metered = self.exchange.metered
        is_stream = metered.format.is_stream(metered.request.path, metered.body)
        return is_stream and any(metered.format.steps(metered.body))

    def tell_of_stop(self) -> None:
        if self._was_told:
            return
        self._was_told = True
        self.task.cancel()
        format, why = self.exchange.metered.format, "the run has stopped"
        if self._has_head:
            self._put(format.error_event(_STOPPED, f"gepa-stoppers: {why}"))
        else:
            for part in error_reply(format, _STOPPED, why):
                self._put(part)
        self._put(None)

    def go_on_without_client(self) -> bool:
        """Read on, to learn the cost and to serve a retry. False if the call is cancelled."""
        self._has_left = True
        # A closed connection does not say why, but a client that had a whole answer is done.
        self.exchange.client_left(gave_up=not self.exchange.metered.has_finished)
        if not self.exchange.metered.is_worth_finishing:
            self.task.cancel()
            return False
        self._cancel_in(READ_ON_SECONDS)
        return True

    async def _make(self, upstream: Upstream) -> None:
        try:
            with self.exchange.metered.call.on_room_wanted(self._give_way):
                for item in (*await self.exchange.answer(upstream, self._put), None):
                    self._put(item)
        except Stopped:
            self.was_refused = True
        except Exception as error:
            self._put(error)

    def _put(self, item: Part | Exception | None) -> None:
        self._has_head = True  # A reply's first part is its head.
        self._items.put_nowait(item)

    def _give_way(self) -> None:
        """A call whose client has left may be hung, and must not keep the room from others."""
        if self._has_left:
            self._loop.call_soon_threadsafe(self._cancel_in, GIVE_WAY_SECONDS)

    def _cancel_in(self, seconds: float) -> None:
        timer = self._loop.call_later(seconds, self.task.cancel)
        self.task.add_done_callback(lambda _: timer.cancel())


class Calls:
    """The calls in flight. They belong to the run that is open where this is made."""

    def __init__(self, scope: Scope) -> None:
        self.refused = asyncio.Event()
        """Set once a stop has refused a call."""
        self.last_active: float | None = None
        self.is_closed = False
        self._scope = scope
        self._context = contextvars.copy_context()
        self._pending: dict[asyncio.Task[None], PendingReply] = {}
        self._with_client: set[PendingReply] = set()
        self._without_client: dict[object, PendingReply] = {}

    @property
    def are_in_flight(self) -> bool:
        return bool(self._pending)

    @property
    def any_was_refused(self) -> bool:
        """Also one that is still waiting for the others to end."""
        waiting = (each.exchange.metered.call.was_stopped for each in self._pending.values())
        return self.refused.is_set() or any(waiting)

    @contextmanager
    def reply(
        self, request: Request, route: Route, content: bytes, upstream: Upstream, sent_to: str
    ) -> Iterator[PendingReply]:
        """Starts a call. An exception in the block means that its client has left."""
        call = self._context.run(ModelCall, sent_to)
        exchange = Exchange(call, self._scope, request, route, content)
        pending = PendingReply(exchange, upstream, self._context.copy())
        self._pending[pending.task] = pending
        pending.task.add_done_callback(self._forget)
        self._with_client.add(pending)
        try:
            yield pending
        except BaseException:
            if not pending.task.done():
                self._client_left(pending)
            raise
        finally:
            self._with_client.remove(pending)

    def of_waiting_agents(self) -> list[PendingReply]:
        return [each for each in self._with_client if each.is_agent_turn]

    def tell_agents_of_stop(self) -> None:
        for each in self.of_waiting_agents():
            each.tell_of_stop()

    async def drained(self) -> None:
        while self._pending:
            await asyncio.wait(self._pending)

    def close(self) -> None:
        """Calls in flight are cancelled, and count as lost."""
        self.is_closed = True
        for task in self._pending:
            task.cancel()

    def _client_left(self, pending: PendingReply) -> None:
        """If a retry gives up too, the call that it was waiting for is taken to hang."""
        key = pending.exchange.key or pending
        if earlier := self._without_client.pop(key, None):
            earlier.task.cancel()
        if pending.go_on_without_client():
            self._without_client[key] = pending

    def _forget(self, task: asyncio.Task[None]) -> None:
        pending = self._pending.pop(task)
        if self._without_client.get(key := pending.exchange.key or pending) is pending:
            del self._without_client[key]
        if pending.was_refused or pending.exchange.metered.call.was_stopped:
            self.refused.set()
        self.last_active = time.monotonic()
