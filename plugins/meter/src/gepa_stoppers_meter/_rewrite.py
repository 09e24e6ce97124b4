"""What the meter writes into a request, and how it backs off when a server rejects that."""

from __future__ import annotations

import json
import re

from ._bound import LEAST_CAP, Bound
from ._formats.base import Format, Json
from ._memory import ServerQuirks

_LEAST_WHEN_REJECTED = 256
_SMALL_COUNTS = 128
"""For the parts of an input that a message gives in fewer than three digits."""
_WIDELY_TAKEN = (32_768, 8_192, 4_096, 1_024, _LEAST_WHEN_REJECTED)

_REJECTS_A_FIELD = re.compile(
    r"unsupported|not supported|unknown|unrecognized|not permitted|extra|both|same time", re.I
)
_ABOUT_SIZE = re.compile(r"token|context[ _](length|window|size)|credit|too large", re.I)
_CONTEXT = re.compile(r"context[ _](?:length|window|size)\D{1,12}(\d[\d,]+)", re.I)
_STATUS = re.compile(r'"(code|status|status_code|statusCode)":\s*"?\d+')
_NUMBER = re.compile(r"(?<![\w.-])\d{1,3}(?:,\d{3})+|(?<![\w.-])\d{3,9}\b")


class RequestRewriter:
    """A cap, a limit on the server's tools, and whatever makes the reply tell its usage."""

    def __init__(
        self,
        format: Format,
        body: Json,
        content: bytes,
        quirks: ServerQuirks,
        *,
        is_own_host: bool,
        is_allowed: bool,
    ) -> None:
        self._format, self._content, self._quirks = format, content, quirks
        self._original, self._body = body, format.unwrapped(body)
        self._choices = format.cap_fields(is_own_host=is_own_host)
        self._is_allowed = is_allowed
        self.asks_for_usage = False
        self._fields: tuple[str, ...] = ()
        self._was_lowered = self._was_for_the_context = False
        self._named_cap: int | None = None

    def content(self, bound: Bound) -> bytes:
        """The client's own bytes, if nothing has to change."""
        body, format = self._body, self._format
        if not self._is_allowed:
            return self._content
        if bound.cap is not None:
            self._fields = self._fields_to_try()
            body = format.with_cap(body, bound.cap, self._fields)
        if bound.tool_uses is not None:
            body = format.with_tool_uses(body, bound.tool_uses)
        asking = None if self._quirks.rejects_stream_options else format.asking_for_usage(body)
        self.asks_for_usage, body = asking is not None, asking or body
        if body is self._body:
            return self._content
        return json.dumps(format.wrapped(body, self._original)).encode()

    def accepted(self, bound: Bound) -> None:
        quirks, cap = self._quirks, bound.cap or 0
        quirks.accepted_cap = max(quirks.accepted_cap, cap)
        # What is left of a context differs from one request to the next.
        if self._was_lowered and not self._was_for_the_context:
            quirks.largest_cap = cap

    def backs_off(self, status: int, rejection: str, bound: Bound) -> bool:
        """True to send again, if what we wrote may be what the server rejected."""
        is_too_large = status == 429 and "too large" in rejection.lower()
        if status not in (400, 402, 413, 422) and not is_too_large:
            return False
        if self.asks_for_usage and re.search("stream_options|include_usage", rejection):
            self._quirks.rejects_stream_options = True
            return True
        if bound.cap is None:
            return False
        is_named = any(name in rejection for name in self._fields)
        if is_named and self._fields != self._choices[-1] and _REJECTS_A_FIELD.search(rejection):
            self._quirks.rejected_fields.add(self._fields)
            return True
        if self._format.cap(self._body) is not None:  # Ours is no higher than the client's own.
            return False
        if (lower := self._lower_cap(bound.cap, bound.input_tokens, rejection)) is None:
            return False
        bound.lower(lower)
        self._was_lowered = True
        return True

    def _lower_cap(self, rejected: int, input_bound: int, message: str) -> int | None:
        """The message often names the maximum. Too high a guess costs only another rejection."""
        guesses = list(_WIDELY_TAKEN)
        if _ABOUT_SIZE.search(message):
            guesses = self._named_in(message, rejected, input_bound) + guesses
        elif rejected <= self._quirks.accepted_cap:
            return None
        least = self._format.thinking_budget(self._body)
        return next((each for each in guesses if least < each < rejected), None)

    def _named_in(self, message: str, rejected: int, input_bound: int) -> list[int]:
        """The cap that a rejection points to, if there is one."""
        numbers = {_number(each) for each in _NUMBER.findall(_STATUS.sub("", message))}
        # A maximum that is named and then itself rejected was that of input and output together.
        window = rejected if rejected == self._named_cap else None
        if context := _CONTEXT.search(message):
            window = _number(context[1])
        self._was_for_the_context |= bool(window) or "context" in message.lower()
        if window:
            counts = sum(each for each in numbers - {rejected} if each < window)
            left = window - min(input_bound, (counts or input_bound) + _SMALL_COUNTS)
            return [left] if left >= LEAST_CAP else []
        past = "exclusive" in message  # Gemini names the first number that is too large.
        named = [each - past for each in numbers if _LEAST_WHEN_REJECTED <= each < rejected]
        self._named_cap = max(named, default=None)
        return [max(named)] if named else []

    def _fields_to_try(self) -> tuple[str, ...]:
        untried = (each for each in self._choices if each not in self._quirks.rejected_fields)
        return next(untried, self._choices[-1])


def _number(digits: str) -> int:
    return int(digits.replace(",", ""))
