"""The most that one call can use, and the output cap that fits it into the room that it is given.

A request goes out untouched while its share of the room covers the longest reply that it allows.
Otherwise its cap is lowered to that share. If the share then cuts the reply, the call asks again
for eight times as much, until it has all the room to itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gepa_stoppers import CallRecord, Remaining, Room

from ._formats.base import ServerTool
from ._memory import ServerQuirks
from ._prices import Price

LEAST_CAP = 16
"""The Responses API takes no less."""
_LEAST_SHARE = 4_096
"""Long replies are rare, but with less than this the cuts waste a tenth of a small budget."""
_LEAST_STEP = 512
_AMPLE = 32_000
_GROWTH = 8
_MARGIN = 1.5
_LARGEST_CAP = 1_000_000
_UNKNOWN_LONGEST = 128_000
"""Bounds only the estimate for a lost call, where no limit needs a cap."""
_LEAST_IF_LOST = 1_024

_TOOL_USES = (10, 5, 3, 1)
"""The allowance, and what it is lowered to when room is short."""
_USES_THAT_CANNOT_BE_LIMITED = 3

Size = tuple[int, float | None]


@dataclass(kw_only=True)
class Output:
    """What a request says about its reply."""

    own_cap: int | None
    longest: int | None
    """The longest reply that the request allows as it stands, if that is known."""
    imposed_cap: int | None
    """One that is written whatever the room."""
    thinking_budget: int
    fixed: int
    answers: int
    """A cap of `n` allows `fixed + answers * n` tokens."""
    can_be_capped: bool
    can_be_repeated: bool
    is_stream: bool


class Bound:
    """A `Demand`. Its `cap` and `tool_uses` are what to write into the request, or None."""

    def __init__(
        self,
        record: CallRecord,
        input_tokens: int,
        input_kinds: Sequence[str],
        about_input: str,
        output: Output,
        tools: Sequence[ServerTool],
        *,
        prices: Sequence[Price],
        likely_price: Price | None,
        quirks: ServerQuirks,
        leaves_room: bool,
        counts_worst_case: bool,
    ) -> None:
        self.cap: int | None = None
        self.tool_uses: int | None = None
        self.is_a_share = False
        """Whether other calls were why it was given less than it allows."""
        self.input_tokens = input_tokens
        self._record, self._input_kinds, self._about_input = record, input_kinds, about_input
        self._output, self._tools, self._quirks = output, tools, quirks
        self._quirks_then = replace(quirks)
        """A bound must not change while its call is in flight."""
        self._can_limit_tool_uses = output.can_be_capped and any(it.can_be_limited for it in tools)
        self.prices, self._likely_price = prices, likely_price
        self._leaves_room, self._counts_worst_case = leaves_room, counts_worst_case
        self._lines: dict[tuple[int, bool], list[tuple[float, float]]] = {}
        self._allowed: float = math.inf
        self._least_to_ask = _LEAST_SHARE + output.thinking_budget
        self._least = max(LEAST_CAP, output.thinking_budget + 1)
        if leaves_room:  # A step that is cut is wasted, and its room could go to the final answer.
            likely = max(_LEAST_STEP, 2 * quirks.longest_reply) + output.thinking_budget
            self._least = min(likely, self._least_to_ask)

    @property
    def wanted(self) -> float:
        """No more room than this would make a difference."""
        output = self._output
        most = output.imposed_cap or (output.longest if output.own_cap is None else output.own_cap)
        if output.own_cap is None and self._quirks.largest_cap and self.cap is not None:
            return min(most or math.inf, self._quirks.largest_cap)
        return math.inf if most is None else most

    @property
    def has_our_cap(self) -> bool:
        return self.cap is not None and self.cap != self._output.own_cap

    def size(self, room: Room) -> Size:
        output, free = self._output, _least(room.free, room.ceiling)
        share = _part(free, 1 if room.callers == 1 else 2 * room.callers)
        self._choose_tool_uses(_part(free, 2) if room.callers == 1 else share)
        if room.callers > 1:
            # A call that cannot be sent again waits for enough that it is unlikely to be cut.
            allowed = max(self._fit(share), 0 if output.can_be_repeated else _AMPLE)
        else:
            # A stream cannot be sent again, so it leaves only a little, for calls by its reader.
            may_leave_half = room.is_shared or not output.is_stream
            most = self._fit(_part(free, 2 if may_leave_half else 20 / 19))
            allowed = most if most >= _AMPLE else self._fit(free)
        allowed = max(allowed, self._least_to_ask)
        if (ceiling := self._fit(room.ceiling)) >= min(self._least, self.wanted):
            allowed = min(allowed, ceiling)
        self.is_a_share |= room.callers > 1
        return self._allow(allowed)

    def shrink(self, room: Remaining) -> Size | None:
        before, uses = self._size(self._longest_allowed()), self.tool_uses
        self._choose_tool_uses(_part(room, 2))
        allowed = self._fit(room)
        if self._output.can_be_capped and allowed >= min(self._least, self.wanted):
            was_allowed, smaller = self._allowed, self._allow(min(allowed, self._allowed))
            if smaller[0] < before[0]:
                return smaller
            self._allow(was_allowed)
        self.tool_uses = uses
        return None

    def if_lost(self) -> tuple[CallRecord, CallRecord]:
        most = self._tokens_written(self._longest_allowed())
        if self._counts_worst_case:
            worst = self._as_record(most, self._input(), self._cost(most))
            return worst, worst
        least = min(most, max(_LEAST_IF_LOST, self._quirks.longest_reply))
        return self.estimate(least), self.estimate(most)

    def estimate(self, output_tokens: int) -> CallRecord:
        """For a call that read its input, and wrote this much."""
        cost = None
        if self._likely_price is not None:
            read, for_each = self._line(self.input_tokens, likely=True)[0]
            cost = min(read + for_each * output_tokens, self._cost(output_tokens) or math.inf)
        return self._as_record(output_tokens, self.input_tokens, cost)

    def explain(self) -> str:
        parts = [f"{self.input_tokens:,} for its input{self._about_input}"]
        if extra := self._input() - self.input_tokens:
            parts.append(f"{extra:,} for {' and '.join(sorted({it.name for it in self._tools}))}")
        if written := self._tokens_written(self._longest_allowed()):
            is_fixed = not self._output.can_be_capped
            parts.append(f"{written:,} for its reply{', whose cap cannot be lowered' * is_fixed}")
        return ", ".join(parts) + ", and room for a final answer" * self._leaves_room

    def grow(self, *, is_repeated: bool) -> bool:
        """After our cap has cut the reply. False if more room would not make the cap larger."""
        assert self.cap is not None
        if self.cap >= min(self.wanted, _LARGEST_CAP):
            return False
        self._least_to_ask = max(self._least_to_ask, _GROWTH * self.cap)
        # What cannot be sent again asks only in order to stop a run that has no room for it.
        self._least = max(self._least, 2 * self.cap) if is_repeated else self._least_to_ask
        self.is_a_share = False
        return True

    def lower(self, cap: int) -> None:
        """For a server that has rejected our cap."""
        self.cap = cap
        self._output = replace(self._output, imposed_cap=cap)

    def passed_by(self, input_tokens: int, output_tokens: int, cost: float | None) -> Size | None:
        """The bound, if this bill is above it. Then the server's later calls get a larger one."""
        written, read = self._tokens_written(self._longest_allowed()), self._input()
        most, quirks, then = self._cost(written), self._quirks, self._quirks_then
        if self._tools:
            factor = then.tool_factor * _MARGIN * input_tokens / read if input_tokens > read else 1
            quirks.tool_factor = max(quirks.tool_factor, factor)
        else:
            extra = then.extra_input + int(_MARGIN * (input_tokens - read))
            quirks.extra_input = max(quirks.extra_input, extra)
            if cost and (listed := self._cost(output_tokens, input_tokens)):
                quirks.markup = max(quirks.markup, then.markup * cost / listed)
        extra = then.extra_output + int(_MARGIN * (output_tokens - written))
        quirks.extra_output = max(quirks.extra_output, extra)
        is_dearer = most is not None and (cost or 0) > most * (1 + 1e-9)
        is_over = is_dearer or input_tokens + output_tokens > read + written
        return (read + written, most) if is_over else None

    def _allow(self, allowed: float) -> Size:
        output, self._allowed = self._output, allowed
        fits_untouched = allowed >= (math.inf if output.longest is None else output.longest)
        if not output.can_be_capped or (fits_untouched and output.imposed_cap is None):
            self.cap = None
        else:
            self.cap = 0  # Only a cap of ours is held to the largest that the server takes.
            self.cap = int(min(allowed, self.wanted, output.own_cap or _LARGEST_CAP))
        return self._size(self._longest_allowed())

    def _longest_allowed(self) -> int:
        longest = self._output.longest if self.cap is None else self.cap
        return _UNKNOWN_LONGEST if longest is None else longest

    def _size(self, cap: int) -> Size:
        written = self._tokens_written(cap)
        tokens, cost = self._input() + written, self._cost(written)
        if self._leaves_room:  # The final answer would read all of this call, and write its own.
            last = self._tokens_written(int(min(self.wanted, _LEAST_SHARE)))
            read, rereading = tokens, self._cost(last, tokens)
            return tokens + read + last, None if cost is None else cost + (rereading or 0.0)
        return tokens, cost

    def _fit(self, room: Remaining) -> float:
        """The largest cap whose size fits. It is negative if not even the input does."""

        def fits(cap: int) -> bool:
            tokens, cost = self._size(cap)
            return tokens <= room.tokens and (cost or 0.0) <= room.cost

        if room.tokens == room.cost == math.inf:
            return math.inf
        if not fits(0):
            return -1
        if self._leaves_room:  # Its size does not grow in a straight line.
            low, high = 0, _LARGEST_CAP + 1
            while high - low > 1:
                low, high = (mid, high) if fits(mid := (low + high) // 2) else (low, mid)
            return math.inf if low == _LARGEST_CAP else low
        (tokens, cost), (more_tokens, more_cost) = self._size(0), self._size(_LARGEST_CAP)
        by_tokens = _steps(room.tokens - tokens, more_tokens - tokens)
        cap = min(by_tokens, _steps(room.cost - (cost or 0), (more_cost or 0) - (cost or 0)))
        return cap if cap == math.inf or fits(int(cap)) else cap - 1

    def _choose_tool_uses(self, room: Remaining) -> None:
        for uses in (None, *_TOOL_USES[1:]) if self._can_limit_tool_uses else ():
            self.tool_uses = uses
            if self._fit(room) >= min(self._least_to_ask, self.wanted):
                return

    def _uses(self, tool: ServerTool) -> int:
        if not tool.can_be_limited:
            return tool.uses or _USES_THAT_CANNOT_BE_LIMITED
        return min(tool.uses or _TOOL_USES[0], self.tool_uses or tool.uses or _TOOL_USES[0])

    def _input(self) -> int:
        """After each use of a server's tool, the model reads the whole conversation again."""
        uses = [self._uses(tool) for tool in self._tools]
        added = (n * (n + 3) // 2 * tool.tokens for n, tool in zip(uses, self._tools, strict=True))
        allowance = self.input_tokens * max(uses, default=0) + max(added, default=0)
        return self.input_tokens + int(allowance * self._quirks_then.tool_factor)

    def _tokens_written(self, cap: int) -> int:
        return self._output.fixed + self._output.answers * cap

    def _cost(self, written: int, read: int | None = None) -> float | None:
        if not self.prices:
            return None
        lines = self._line(self._input() if read is None else read, likely=False)
        fees = max((self._uses(tool) * tool.fee for tool in self._tools), default=0.0)
        return max(a for a, _ in lines) + max(b for _, b in lines) * written + fees

    def _line(self, read: int, *, likely: bool) -> list[tuple[float, float]]:
        prices = [self._likely_price] if likely and self._likely_price else self.prices
        if (key := (read, likely)) not in self._lines:
            markup = self._quirks_then.markup
            lines = (each.line(read, self._input_kinds) for each in prices)
            self._lines[key] = [(a * markup, b * markup) for a, b in lines]
        return self._lines[key]

    def _as_record(self, written: int, read: int, cost: float | None) -> CallRecord:
        known = None if self._record.cost is None else cost
        return replace(self._record, input_tokens=read, output_tokens=written, cost=known)


def _steps(room: float, size_of_the_largest_cap: float) -> float:
    if room == math.inf or size_of_the_largest_cap <= 0:
        return math.inf
    return math.floor(room / size_of_the_largest_cap * _LARGEST_CAP)


def _least(one: Remaining, other: Remaining) -> Remaining:
    return Remaining(tokens=min(one.tokens, other.tokens), cost=min(one.cost, other.cost))


def _part(room: Remaining, parts: float) -> Remaining:
    return Remaining(tokens=room.tokens / parts, cost=room.cost / parts)
