"""The one path of a model call, whichever way it came in.

1. `prepare` puts it to the `before_call` hooks, and works out its bound.
2. `reserved` has the runs around it admit it, at the size that fits their room.
3. It is sent, and its reply is passed on as it comes, all but the end.
4. `settle` replaces the reservation with a record of what it cost.

The client never gets the end of a reply before that record, nor a reply that our cap cut.
"""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from urllib.parse import unquote

from gepa_stoppers import CallRecord, CallRefused, CallRequest, ModelCall, Stopped, ToolStep

from ._bound import Bound
from ._formats.base import Json, Reading
from ._http import MAX_BODY_BYTES, Answer, Head, Part, Refusal, Request, Upstream, too_large
from ._json import canonical, parsed
from ._pricing import Bill, Pricing
from ._replies import Reply, Stream, error_reply, is_stream
from ._rewrite import RequestRewriter
from ._routes import Route, UnknownEndpoint
from ._scope import Scope, Terms
from ._sizing import Sizing

Deliver = Callable[[Part], object]

_TIMEOUTS = (408, 504, 524)
_NEARLY = 0.9
"""Servers count a few tokens either side of the cap."""
_REQUEST_IDS = ("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id")


class MeteredCall:
    def __init__(
        self,
        call: ModelCall,
        scope: Scope,
        request: Request,
        route: Route,
        content: bytes,
        body: Json,
    ) -> None:
        self._original, body = body, route.format.unwrapped(body)
        self.call, self.request, self.format, self.body = call, request, route.format, body
        self.records: list[CallRecord] = []
        """One for each time that it was sent, or for why it was not."""
        self.problem: str | None = None
        """What its client was told in place of a reply."""
        self.is_in_flight = False
        self.is_held_back = False
        self._scope, self._route, self._content = scope, route, content
        self._terms = scope.step.terms if scope.step else Terms()
        self._is_in_a_step = scope.step is not None
        self._settings, self._memory = scope.settings(call), scope.accounts[-1].memory
        self._reply: Reply | None = None
        self._head: Head | None = None
        """The one that its client has been given."""
        self._transcript: list[object] | None = None
        self._sent_at = time.monotonic()

        deployment = re.search(r"/deployments/([^/]+)/", request.path)
        self.model = unquote(deployment[1]) if deployment else self.format.model(request.path, body)
        self._quirks = self._memory.quirks(request.origin, self.model)
        self.digest = _digest(request, self.format.without_session(body))
        self.is_subscription = route.provider.is_subscription(request)
        self._blank = CallRecord(
            provider=route.provider.name_at(request),
            model=self.model or request.path,
            operation=self.format.operation if self.format.writes else "embeddings",
            labels=call.labels,
            fingerprint=self.digest[:16],
        )
        tier = self.format.tier(body)
        self.pricing = Pricing(
            call, request, route, self.model, tier, self._settings, self._memory, self._quirks
        )
        self._sizing = Sizing(
            request, route, body, self.pricing, self._settings, self._memory, self._quirks
        )
        if scope.step:
            scope.step.began(self)

    @property
    def is_worth_finishing(self) -> bool:
        """Whether to read on after its client has left, so as to learn what it cost."""
        return (
            self.is_in_flight
            and bool(self.call.needs or self._scope.kept)
            and not self._is_in_a_step
        )

    @property
    def has_streamed_some(self) -> bool:
        return self._reply is not None and self._reply.has_passed_any

    @property
    def has_finished(self) -> bool:
        return self._reply is not None and self._reply.reading.finished

    async def make(self, upstream: Upstream, deliver: Deliver) -> Answer:
        """Raises `Refusal` for what no limit could count, and `Stopped` if a run has no room."""
        try:
            bound = await self.prepare(upstream)
        except CallRefused:
            return self._error(403)
        while True:
            async with self.reserved():
                reply, rest = await self._send(upstream, deliver)
                record = await self._settle(reply)
            if record.outcome != "cut":
                is_whole = record.outcome == "answered" and reply.reading.finished
                return Answer(rest, (reply.head, bytes(reply.body)) if is_whole else None)
            if not (self._can_repeat(reply) and bound.grow(is_repeated=True)):
                await self.give_up_on_cut()
                return self._error(400)

    async def prepare(self, upstream: Upstream | None) -> Bound:
        """With no `upstream`, the model is in this process. Raises `CallRefused` or `Refusal`."""
        request = CallRequest(
            provider=self._blank.provider,
            model=self.model,
            host=self.request.host,
            labels=self.call.labels,
            body=self.body,
            read_steps=self._steps,
        )
        try:
            await self.call.check(request, closing=self._terms.closing)
            await self.pricing.ask_hooks(*(model for model, _ in self._quirks.served.copy()))
            self._bound = await self._sizing.bound(self.call, self._blank, self._terms, upstream)
        except (CallRefused, Refusal, Stopped) as refusal:
            self.problem = f"the call was refused: {refusal}"
            status = {CallRefused: 403, Refusal: 400}.get(type(refusal))
            self.note(
                replace(self._blank, outcome="refused", status=getattr(refusal, "status", status))
            )
            raise
        self._rewriter = RequestRewriter(
            self.format,
            self._original,
            self._content,
            self._quirks,
            is_own_host=self._route.provider.is_own_host(self.request.host),
            is_allowed=self._sizing.can_rewrite,
        )
        return self._bound

    @asynccontextmanager
    async def reserved(self) -> AsyncIterator[None]:
        """A call that leaves the block unsettled counts as lost."""
        terms = self._terms
        try:
            async with self.call.reserve(
                self._bound, evaluations=terms.evaluations, closing=terms.closing
            ):
                self.is_in_flight, self._sent_at = True, time.monotonic()
                try:
                    yield
                finally:
                    self.abandon()
        except Stopped:
            if self.call.was_stopped and not self.records:
                self.note(replace(self._blank, outcome="refused"))
            raise

    async def settle(self, reading: Reading, status: int | None, *, can_repeat: bool) -> CallRecord:
        """For a reply that has come to its end."""
        bound, estimate = self._bound, self.call.if_lost()
        await self.pricing.ask_hooks(reading.model)
        if bill := self.pricing.bill(reading):
            self._learn(reading, bill)
            self._warn_if_over(bill)
            record = replace(self._blank, **bill._asdict())
        else:
            counted = "count as an estimate" if estimate.cost is not None else "cannot be counted"
            if self.format.writes or estimate.cost is None:
                self._warn("usage", f"gave no usage. Such calls {counted}.")
            record = replace(estimate, outcome="answered")
        if bound.has_our_cap and _was_cut(reading, bill.output_tokens if bill else 0, bound.cap):
            record = replace(record, outcome="cut")
        elif reading.failed:
            record = replace(record, outcome="failed")
        is_repeated = record.outcome == "cut" and can_repeat and (bound.cap or 0) < bound.wanted
        return self._end(record, status, reading, is_last=not is_repeated)

    def abandon(self) -> None:
        """Count it as lost, if it is in flight. Any thread may."""
        if self.is_in_flight:
            reply = self._reply
            status, reading = (reply.head.status, reply.reading) if reply else (None, None)
            self._end(self.call.if_lost(), status, reading)

    def withdraw(self) -> None:
        self.is_in_flight = False
        self.call.withdraw()

    def fail(self, status: int | None) -> None:
        """With an error reply's status, or None if the server never had the request."""
        failed = replace(self._blank, outcome="failed")
        self._end(self.call.if_lost() if status in _TIMEOUTS else failed, status, None)

    async def give_up_on_cut(self) -> None:
        """If it was for lack of room, ask for more, so that the run stops on its limit."""
        cut_at, why = self._bound.cap or 0, "the cap that it was given so that a limit holds"
        if cut_at in (self._terms.cap, self._settings.get("max_output_tokens")):
            why = f"the cap that you set. Raise {self._settings.names.max_output_tokens}"
        elif cut_at >= self._bound.wanted:
            why = "the highest cap that the server took"
        else:
            why += ". Raise the limit"
        self.problem = self._warn("cut", f"was cut at {cut_at:,} tokens, {why}.")
        if self._bound.grow(is_repeated=False):
            async with self.reserved():
                self.withdraw()

    def reuse(self, head: Head, body: bytes) -> Answer:
        """Answer with a kept reply. Later requests may build on it, so it is read too."""
        reply = self._reply_with(head, ours=False)
        reply.feed(body)
        reply.end()
        if bill := self.pricing.bill(reply.reading):
            self._learn(reply.reading, bill)
        self.note(replace(self._blank, outcome="reused", status=200))
        return Answer([head, body], (head, body))

    async def count_afterwards(self, reading: Reading) -> None:
        """For a call that was made with no reservation."""
        await self.pricing.ask_hooks()
        if bill := self.pricing.bill(reading):
            self.note(replace(self._blank, **bill._asdict()))

    def note(self, record: CallRecord) -> None:
        self.call.note(record)
        self._count(record)

    async def _send(self, upstream: Upstream, deliver: Deliver) -> tuple[Reply, list[Part]]:
        """A rejection of what we wrote is free, so one reservation covers all the tries."""
        bound, rewriter = self._bound, self._rewriter
        while True:
            reply = await self._read(upstream, rewriter.content(bound), deliver)
            rest, status = reply.end(), reply.head.status
            if status == 200:
                rewriter.accepted(bound)
            if status == 200 or self._is_billed(reply):
                break
            if not rewriter.backs_off(status, reply.body.decode(errors="replace"), bound):
                break
        if self._head and is_stream(self._head) and not isinstance(reply, Stream):
            return reply, [self.format.error_event(status, reply.body.decode(errors="replace"))]
        return reply, [part for part in rest if not (self._head and isinstance(part, Head))]

    async def _read(self, upstream: Upstream, content: bytes, deliver: Deliver) -> Reply:
        self._reply = None
        try:
            async with upstream.send(content, None) as (head, chunks):
                self._reply = reply = self._reply_with(head)
                self._pass_on(reply.begin(), deliver)
                async for chunk in chunks:
                    self._pass_on(reply.feed(chunk), deliver)
        except upstream.unsent_errors:
            self.fail(None)
            raise
        except Exception:
            # An SDK stops at a stream's last event, and never learns how the connection ended.
            if not (self._reply and self._reply.has_last_event):
                raise
        return reply

    def _pass_on(self, parts: list[Part], deliver: Deliver) -> None:
        """A call that is sent again has only one head."""
        for part in parts:
            if isinstance(part, bytes) or self._head is None:
                deliver(part)
            if isinstance(part, Head):
                self._head = self._head or part

    def _steps(self, body: Json) -> Iterable[ToolStep]:
        """A request that adds to a stored conversation has only its latest part."""
        given, name = body.get(self.format.conversation_field), self.format.conversation_field
        given = [given] if isinstance(given, dict) else given
        latest = given if isinstance(given, list) else [{"role": "user"}]
        earlier = self._memory.transcripts.get(self.format.continues(body) or "") or []
        self._transcript = [*earlier, *latest]
        return self.format.steps({**body, name: self._transcript})

    def _reply_with(self, head: Head, *, ours: bool = True) -> Reply:
        if not is_stream(head):
            return Reply(head, self.format)
        our_cap = ours and self._bound.has_our_cap
        self.is_held_back = our_cap and self._bound.is_a_share and self._sizing.can_repeat
        hide_usage = ours and self._rewriter.asks_for_usage
        return Stream(
            head, self.format, hide_usage=hide_usage, our_cap=our_cap, held_back=self.is_held_back
        )

    async def _settle(self, reply: Reply) -> CallRecord:
        status, reading = reply.head.status, reply.reading
        has_failed = not 200 <= status < 300 or (reading.failed and not reading.usage)
        if status in _TIMEOUTS or (reply.has_output if has_failed else not reply.is_complete):
            return self._end(self.call.if_lost(), status, reading)
        if not has_failed:
            return await self.settle(reading, status, can_repeat=self._can_repeat(reply))
        record = (
            replace(self._bound.estimate(0), estimated=True)
            if self._is_billed(reply)
            else self._blank
        )
        return self._end(replace(record, outcome="failed"), status, reading)

    def _end(
        self,
        record: CallRecord,
        status: int | None,
        reading: Reading | None,
        *,
        is_last: bool = True,
    ) -> CallRecord:
        record = replace(record, status=status, seconds=time.monotonic() - self._sent_at)
        if reading is not None:
            ids = (reading.headers.get(name) for name in _REQUEST_IDS)
            model = reading.model if self._route.provider.names_deployments else None
            record = replace(
                record, request_id=next(filter(None, ids), reading.id), model=model or record.model
            )
        if self.is_in_flight:
            self.is_in_flight = False
            self.call.settle(record, is_last=is_last)
            self._count(record)
        return record

    def _count(self, record: CallRecord) -> None:
        self.records.append(record)
        for account in self._scope.accounts:
            account.count(record, is_subscription=self.is_subscription)

    def _learn(self, reading: Reading, bill: Bill) -> None:
        self._quirks.longest_reply = max(self._quirks.longest_reply, bill.output_tokens)
        reasoning = self.format.most_reasoning(reading, bill.output_tokens)
        self._sizing.input.remember(bill.input_tokens, bill.output_tokens, reasoning)
        for name in filter(None, (reading.id, reading.continuation)):
            self._memory.reply_sizes.put(str(name), bill.input_tokens + bill.output_tokens)
        if self._transcript is not None and reading.output:
            stored = self.format.continues(self.body) if self.body.get("conversation") else None
            self._memory.transcripts.put(
                stored or reading.id or "", [*self._transcript, *reading.output]
            )
        for item in reading.reasoning_ids:
            self._memory.reply_sizes.put(item, bill.output_tokens)

    def _can_repeat(self, reply: Reply) -> bool:
        return self._sizing.can_repeat and not reply.has_passed_any

    def _is_billed(self, error: Reply) -> bool:
        return self._route.provider.bills_error(error.head.status, bytes(error.body))

    def _error(self, status: int) -> Answer:
        assert self.problem is not None
        if self._head and is_stream(self._head):
            return Answer([self.format.error_event(status, f"gepa-stoppers: {self.problem}")])
        head, body = error_reply(self.format, status, self.problem)
        return Answer([body] if self._head else [head, body])

    def _warn_if_over(self, bill: Bill) -> None:
        if self._sizing.unbounded or not self.call.needs:
            return
        if most := self._bound.passed_by(bill.input_tokens, bill.output_tokens, bill.cost):
            used = _in_words(bill.input_tokens + bill.output_tokens, bill.cost)
            self._warn(
                "over",
                f"used {used}, more than the {_in_words(*most)} reserved for it, so a limit can "
                "be passed. The server may ignore the output cap, add to the prompt, or serve a "
                "dearer model or tier. Its later calls reserve more.",
            )

    def _warn(self, topic: str, what_it_did: str) -> str:
        message = f"a reply of {self._blank.model!r} {what_it_did}"
        self._memory.warn_once((self._blank.model, topic), message)
        return message


def parse(content: bytes, route: Route) -> Json:
    if len(content) > MAX_BODY_BYTES:
        raise too_large()
    try:
        body = parsed(content)
        if not isinstance(body, dict):
            raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        if isinstance(route.format, UnknownEndpoint):
            return {}
        raise Refusal(f"the body of a request to a model is not valid JSON: {error}") from None
    return body


def _was_cut(reading: Reading, written: int, cap: int | None) -> bool:
    # A server also says "length" when it stops at its own maximum, or at a full context.
    is_far_short = 0 < written < (cap or 0) * _NEARLY
    return (reading.hit_cap and not is_far_short) or (reading.may_hide_a_cut and written == cap)


def _digest(request: Request, body: Json) -> str:
    return hashlib.sha256(canonical([request.url_without_key, body])).hexdigest()[:32]


def _in_words(tokens: int, cost: float | None) -> str:
    return f"{tokens:,} tokens" + ("" if cost is None else f" (${cost:.6f})")
