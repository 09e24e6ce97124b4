"""Reads a request for all that its bound depends on, and refuses one that has none."""

from __future__ import annotations

import contextlib
import copy
import json
from dataclasses import replace
from functools import cached_property, partial

from gepa_stoppers import CallRecord, ModelCall, Room

from ._bound import Bound, Output
from ._formats.base import Json, table
from ._http import Refusal, Request, Upstream
from ._input import InputSize
from ._memory import Memory, ServerQuirks
from ._options import Settings
from ._pricing import Pricing
from ._routes import Route, UnknownEndpoint
from ._scope import Terms

_COUNT_MARGIN = 1.02
"""Providers call their counts estimates."""
_MOST_BYTES_TO_A_TOKEN = 8


class Sizing:
    def __init__(
        self,
        request: Request,
        route: Route,
        body: Json,
        pricing: Pricing,
        settings: Settings,
        memory: Memory,
        quirks: ServerQuirks,
    ) -> None:
        self._request, self._body = request, body
        self._provider, self._format = route.provider, route.format
        self._pricing, self._settings = pricing, settings
        self._memory, self._quirks = memory, quirks
        work = list(self._format.server_tools(body))
        self._tools = [each for each in work if not isinstance(each, str)]
        self.unbounded = next((each for each in work if isinstance(each, str)), None)
        """Names what keeps the request from having a bound, if anything does."""
        self.can_repeat = not (work or self._format.has_effects(body))
        self.can_rewrite = True

    @cached_property
    def input(self) -> InputSize:
        model = self._pricing.likely_model
        image_tokens = partial(self._provider.image_tokens, model)
        place = self._request.origin + self._request.path.rpartition(":")[0] + model
        return InputSize(place, self._format, self._body, self._memory, image_tokens)

    async def bound(
        self, call: ModelCall, record: CallRecord, terms: Terms, upstream: Upstream | None
    ) -> Bound:
        """Raises `Refusal` if a limit on tokens or cost could not hold."""
        self.can_repeat &= upstream is not None
        can_sign = not self._request.is_signed or bool(upstream and upstream.can_sign)
        self.can_rewrite = can_sign and self._provider.takes_a_cap and self._format.takes_a_cap
        size = self.input
        window = (self._pricing.context_window or 0) * self._format.prompts(self._body)
        tokens = window if window and (size.unsized or size.tokens > window) else size.tokens
        tokens += self._quirks.extra_input
        bound = self._bound(call, record, terms, tokens, self._about_input())
        is_sized = not size.unsized or bool(window)
        asking = self._counting_request() if call.needs else None
        if upstream and asking and not (is_sized and self._fits(call, copy.copy(bound))):
            is_text = not (size.unsized or size.largest_medium[1])
            least = self._bound(
                call, record, terms, size.tokens // _MOST_BYTES_TO_A_TOKEN * is_text, ""
            )
            if self._fits(call, least) and (counted := await self._count(upstream, *asking)):
                bound, is_sized = self._bound(call, record, terms, counted, ""), True
        if not is_sized:
            self.unbounded = self.unbounded or f"{size.unsized}, as the model has no known context"
        self._refuse_if_unbounded(call, bound)
        return bound

    def _bound(
        self, call: ModelCall, record: CallRecord, terms: Terms, tokens: int, about: str
    ) -> Bound:
        format, body, size = self._format, self._body, self.input
        may_be_audio = size.has_recordings or size.unsized
        return Bound(
            replace(record, cost=None) if self.unbounded else record,
            tokens,
            [*format.cache_writes(body), *["input_audio"] * bool(may_be_audio)],
            about,
            self._output(terms, is_limited=bool(call.needs)),
            self._tools,
            prices=self._pricing.possible(),
            likely_price=self._pricing.likely(),
            quirks=self._quirks,
            leaves_room=terms.leaves_room,
            counts_worst_case=self._settings.get("lost_calls") == "worst_case",
        )

    def _output(self, terms: Terms, *, is_limited: bool) -> Output:
        format, body, provider = self._format, self._body, self._provider
        model, host = self._pricing.likely_model, self._request.host
        own, is_own_host = format.cap(body) if format.writes else 0, provider.is_own_host(host)
        is_heeded = format.is_cap_heeded(body, is_own_host=is_own_host)
        imposed = None
        if own is None and is_limited:
            imposed = self._settings.get("max_output_tokens")
        elif own and terms.cap and not is_heeded:
            imposed = own
        default = format.default_cap(is_own_host=is_own_host) if own is None else None
        if default and default <= (imposed or default):
            own, imposed, is_heeded = default, None, True
        longest = own
        if own is None or not (is_heeded or not format.writes):
            is_unknown = provider.names_deployments and not self._quirks.served
            most = provider.longest_reply(model.rpartition("/")[2]) or self._pricing.context_window
            longest = None if is_unknown or not most else max(most, own or 0)
        fixed = format.output_bound(body, 0) if format.writes else 0
        return Output(
            own_cap=own,
            longest=longest,
            imposed_cap=imposed,
            thinking_budget=format.thinking_budget(body),
            fixed=fixed
            + self._quirks.extra_output
            + format.writes * provider.uncapped_reasoning(host, model, body),
            answers=format.output_bound(body, 1) - fixed if format.writes else 0,
            can_be_capped=format.writes and self.can_rewrite and own != 0,
            can_be_repeated=self.can_repeat,
            is_stream=format.is_stream(self._request.path, body),
        )

    def _about_input(self) -> str:
        if unsized := self.input.unsized:
            return f", which has {unsized}, and so may fill the model's context"
        kind, tokens = self.input.largest_medium
        return f", of which its largest {kind} takes {tokens:,}" if tokens else ""

    def _fits(self, call: ModelCall, bound: Bound) -> bool:
        """Whether it could be sent if it had all the room to itself."""
        room = call.whole_room()
        tokens, cost = bound.size(Room(room))
        return (tokens <= room.tokens and (cost or 0.0) <= room.cost) or bool(bound.shrink(room))

    def _counting_request(self) -> tuple[str, Json] | None:
        """The path and the body, if the provider has a free way to count this request."""
        if self.unbounded or self._request.is_signed or not self._quirks.counts_tokens:
            return None
        return self._format.counting_request(self._request.path, self._body)

    async def _count(self, upstream: Upstream, path: str, body: Json) -> int | None:
        size, counted = self.input, None
        with contextlib.suppress(Exception):  # The bound stands without it.
            async with upstream.send(json.dumps(body).encode(), path) as (head, chunks):
                content = b"".join([chunk async for chunk in chunks])
            if head.status not in (200, 404, 405):  # It may well count the next one.
                return None
            counted = self._format.counted(table(json.loads(content)))
        self._quirks.counts_tokens = counted is not None
        if counted is None or (counted >= size.tokens and not size.unsized):
            return None
        return int(counted * _COUNT_MARGIN) + 16 + self._quirks.extra_input

    def _refuse_if_unbounded(self, call: ModelCall, bound: Bound) -> None:
        names = self._settings.names
        if not call.needs or self._settings.get("allow_unbounded"):
            return
        if self.unbounded:
            is_unknown = isinstance(self._format, UnknownEndpoint)
            then = (
                "No limit sees what its reply does not report"
                if is_unknown
                else "It can then pass a limit"
            )
            raise Refusal(
                f"spend is limited, but nothing bounds the cost of {self.unbounded}. "
                f"Do without it, or give {names.allow_unbounded} to send it anyway. {then}."
            )
        if "cost" in call.needs and not bound.prices:
            raise Refusal(
                f"cost is limited, but {self._pricing.lacking()}. Give {names.prices}, in US "
                "dollars per million tokens, or limit tokens instead."
            )
