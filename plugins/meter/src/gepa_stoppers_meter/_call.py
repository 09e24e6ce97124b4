"""One intercepted request, from its reservation to its charge."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from gepa_stoppers import ModelCall, Remaining

from ._books import Books, Options
from ._caps import OutputCap
from ._formats.base import Format, Json
from ._formats.routes import Unknown
from ._http import MAX_BODY_BYTES, Head, Part, Refusal, Request, Upstream, too_large
from ._quote import Amount, Quote
from ._replies import Reply, Stream

_FREE = Amount(0, 0.0)
_REJECTS_A_FIELD = re.compile(
    r"unsupported|not supported|unknown|unrecognized|not permitted|extra|both|same time", re.I
)


class Call:
    """Nothing is sent until its worst case is reserved, and it is charged however it ends.

    The client never sees the end of a reply before that charge, nor a reply that our cap cut.
    Making one raises `Refusal` for a request that must not be sent.
    """

    def __init__(
        self,
        work: ModelCall,
        request: Request,
        format: Format,
        content: bytes,
        options: Options,
        books: Sequence[Books],
    ) -> None:
        self.work, self._needs = work, work.needs
        self.was_sent = False
        self.charged: Amount | None = None
        self.whole_reply: Reply | None = None
        """Set if the model gave a whole answer."""
        self._request, self._format, self._content = request, format, content
        self._options, self._books = options, books
        self.body = parse(content, format)
        self._quote = Quote(request, format, self.body, self._needs, options, books[0])
        self.model = self._quote.model or request.path
        self._habits = self._quote.habits
        own_cap = format.cap(self.body)
        self._is_our_cap = bool(self._needs) and format.writes and own_cap is None
        self._cap = self._habits.cap.tokens if self._is_our_cap else own_cap or 0
        self._unshrunk_cap = self._cap
        self._worst = self._quote.worst_case(self._cap) if self._needs else None
        self._last_rejection = ""

    @property
    def is_worth_finishing(self) -> bool:
        """Once its client has left. If it were cut short, a limit would count its worst case."""
        return self.was_sent and bool(self._needs)

    async def relay(
        self,
        upstream: Upstream,
        deliver: Callable[[Part], object],
        *,
        blocking: bool = False,
        evaluations: int = 0,
    ) -> list[Part]:
        """Make the call, and `deliver` its reply as it comes, but for the rest that is returned.

        With `blocking`, and an upstream that blocks, this never yields to an event loop.
        """
        async with self._reserved(blocking, evaluations, may_shrink=self._is_our_cap):
            reply, ended = None, False
            try:
                while not ended:
                    async with upstream.send(self._next_content()) as (head, chunks):
                        reply = self._reply_with(head)
                        for part in reply.begin():
                            deliver(part)
                        async for chunk in chunks:
                            for part in reply.feed(chunk):
                                deliver(part)
                    rest = reply.end()
                    ended = not self._adapts_to(reply)
            except upstream.unsent_errors:
                self.was_sent = False
                raise
            finally:
                self._charge(reply, ended)
        assert reply is not None
        if self._is_our_cap and reply.reading.hit_cap:
            return await self._instead_of_cut(reply, blocking)
        if reply.head.status == 200 and reply.reading.finished and not reply.reading.failed:
            self.whole_reply = reply
        return rest

    @asynccontextmanager
    async def _reserved(
        self, blocking: bool, evaluations: int, *, may_shrink: bool
    ) -> AsyncIterator[None]:
        amounts: dict[str, Any] = {}
        # Only a call that is allowed to have no bound can get here with no price that it needs.
        if self._worst and (self._worst.cost is not None or "cost" not in self._needs):
            amounts = {**self._worst._asdict(), "shrink": self._shrink if may_shrink else None}
        reservation = self.work.reserve(evaluations=evaluations, **amounts)
        if blocking:
            with reservation:
                yield
        else:
            async with reservation:
                yield

    def _shrink(self, room: Remaining) -> Amount | None:
        if (cap := OutputCap.shrunk(self._cap, room, self._quote.worst_case)) is None:
            return None
        self._cap, self._worst = cap, self._quote.worst_case(cap)
        return self._worst

    def _next_content(self) -> bytes:
        """The client's own bytes, unless the request needs a cap or has to ask for its usage."""
        body, format = self.body, self._format
        if self._is_our_cap:
            body = format.with_cap(body, self._cap, self._cap_fields()[0])
        asking = None if self._habits.rejects_stream_options else format.asking_for_usage(body)
        self._asks_for_usage, body = asking is not None, asking or body
        self._fields_sent = self._cap_fields()[0] if self._is_our_cap else ()
        self.was_sent = True
        return self._content if body is self.body else json.dumps(body).encode()

    def _cap_fields(self) -> list[tuple[str, ...]]:
        *others, last = self._format.cap_fields(self._request.origin)
        return [*(each for each in others if each not in self._habits.rejected_fields), last]

    def _reply_with(self, head: Head) -> Reply:
        if head.status == 200 and "text/event-stream" in head.content_type:
            hide_usage, our_cap = self._asks_for_usage, self._is_our_cap
            return Stream(head, self._format, hide_usage=hide_usage, our_cap=our_cap)
        return Reply(head, self._format)

    def _adapts_to(self, reply: Reply) -> bool:
        """If the server rejected something that we added, change it. True to send again."""
        habits = self._habits
        if reply.head.status not in (400, 422):
            if self._last_rejection and reply.head.status == 200:
                habits.cap.remember(self._cap, self._last_rejection)
            return False
        message = reply.body.decode(errors="replace")
        if self._asks_for_usage and re.search("stream_options|include_usage", message):
            habits.rejects_stream_options = True
            return True
        if not self._is_our_cap:
            return False
        fields, last = self._fields_sent, self._cap_fields()[-1]
        if fields != last and any(map(message.count, fields)) and _REJECTS_A_FIELD.search(message):
            habits.rejected_fields.add(fields)
            return True
        if (lower := habits.cap.lowered(self._cap, message)) is None:
            return False
        self._cap = self._unshrunk_cap = lower
        self._last_rejection = message
        return True

    def _charge(self, reply: Reply | None, ended: bool) -> None:
        status = reply.head.status if reply else 200
        if not self.was_sent or _is_never_billed(status):
            self.work.charge(tokens=0, cost=0.0)
            self.charged = _FREE
            return
        # The counts in a stream that broke off are those of some earlier moment.
        is_final = reply and ended and (reply.reading.finished or not isinstance(reply, Stream))
        billed = self._quote.bill(reply.reading) if reply and is_final else None
        if billed is None and is_final and status == 200:
            self._warn_of_no_usage()
        elif billed and self._worst and not self._quote.unbounded:
            self._warn_if_over(billed, self._worst)
        tokens, cost = billed or self._worst or (Amount(0, None) if status == 200 else _FREE)
        if billed is None and self._quote.unbounded and status == 200:
            tokens, cost = 0, None
        self.work.charge(tokens=tokens, cost=cost)
        self.charged = Amount(tokens, cost)
        for books in self._books:
            books.count(self.model, tokens, cost)

    async def _instead_of_cut(self, reply: Reply, blocking: bool) -> list[Part]:
        cut_at = self._cap
        if cut_at < self._unshrunk_cap:  # Asking for all that it needed has the limit end the run.
            self._worst = self._quote.worst_case(self._unshrunk_cap)
            async with self._reserved(blocking, 0, may_shrink=False):
                self.work.charge(tokens=0, cost=0.0)
        message = (
            f"the reply of {self._quote.model!r} was cut at {cut_at:,} tokens. Its request has no "
            "output cap, so the meter gave it one to hold a spend limit. Raise "
            f"{self._options.names.max_output_tokens}, or give the request a cap of its own."
        )
        self._books[0].warn_once((self._quote.model, "cut"), message)
        return reply.error_instead(400, f"gepa-stoppers: {message}")

    def _warn_of_no_usage(self) -> None:
        counted = "as their worst case" if self._worst and not self._quote.unbounded else "as free"
        name = (
            self._quote.unbounded if isinstance(self._format, Unknown) else repr(self._quote.model)
        )
        self._books[0].warn_once(
            (name, "usage"), f"a reply of {name} gave no usage. Such calls are counted {counted}."
        )

    def _warn_if_over(self, billed: Amount, worst: Amount) -> None:
        if billed.tokens > worst.tokens or (billed.cost or 0) > (worst.cost or 0) * (1 + 1e-9):
            self._books[0].warn_once(
                (self._quote.model, "over"),
                f"a reply of {self._quote.model!r} used {_in_words(billed)}, more than the "
                f"{_in_words(worst)} reserved for it, so a limit can be passed. The server may "
                "ignore the output cap, add to the prompt, or serve a dearer model or tier.",
            )


def parse(content: bytes, format: Format) -> Json:
    if len(content) > MAX_BODY_BYTES:
        raise too_large()
    try:
        body = json.loads(content)
        if not isinstance(body, dict):
            raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        if isinstance(format, Unknown):
            return {}
        raise Refusal(f"the body of a request to a model is not valid JSON: {error}") from None
    return body


def _is_never_billed(status: int) -> bool:
    """A timeout or a failure on the server may come after the model has run."""
    return (300 <= status < 500 and status != 408) or status in (503, 529)


def _in_words(amount: Amount) -> str:
    return f"{amount.tokens:,} tokens" + ("" if amount.cost is None else f" (${amount.cost:.6f})")
