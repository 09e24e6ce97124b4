"""Gets one reply from a model, with retries. The meter bounds and charges each attempt."""

from __future__ import annotations

import random
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio
from pydantic_ai.exceptions import (
    ModelAPIError,
    ModelAuthenticationError,
    ModelConnectionError,
    ModelHTTPError,
    ModelQuotaExceededError,
    ModelRequestRejectedError,
    UserError,
)
from pydantic_ai.messages import ModelResponse

from gepa_stoppers import AsyncRun, ConfigurationError
from gepa_stoppers_meter import Step

from ._client import Client
from ._conversation import Conversation
from ._describing import described, is_seen_on_http
from ._errors import ModelError, ModelSetupError
from ._results import TokenUsage

_LONGEST_WAIT_SECONDS = 120.0
_WRONG_SETUP = (401, 404)
_TRANSIENT = (408, 409, 429)
_LONGEST_MESSAGE = 600

_ABOUT_CONTENT = re.compile(
    r"guardrail|moderat|flagged|content.?(polic|filter|safety)|injection|firewall", re.I
)
_ABOUT_ACCESS = re.compile(
    r"key(?!word)|credential|token|permission|auth|access|account|organi[sz]ation|billing"
    r"|country|region|not allowed",
    re.I,
)
# Google's RetryInfo, or words such as "Please try again in 1m12.5s" and "retry after 6 seconds".
_UNIT_SECONDS = {"ms": 0.001, "millisecond": 0.001, "s": 1, "second": 1, "m": 60, "minute": 60}
_UNIT_SECONDS |= {"h": 3600, "hour": 3600}
_AMOUNT = r"(\d+(?:\.\d+)?) ?(millisecond|second|minute|hour|ms|s|m|h)s?(?![a-z])"
_WAITS = [
    re.compile(rf"{lead}((?:{_AMOUNT} ?)+)")
    for lead in (r"retry_?delay\W+", "(?:try again|retry) (?:in|after) ")
]

_last_sent: dict[object, float] = {}
"""By model, over all threads of the process."""
_lock = threading.Lock()


class Caller:
    def __init__(
        self,
        client: Client,
        conversation: Conversation,
        max_output_tokens: int | None,
        on_text: Callable[[str], None] | None,
    ) -> None:
        self.usage = TokenUsage()
        self.streamed: list[str] = []
        """The text that has arrived of a reply that is not yet whole."""
        self._client = client
        self._conversation = conversation
        self._users_cap = max_output_tokens or client.settings.get("max_tokens")
        self._on_text = on_text

    async def reply(self, run: AsyncRun, *, closing: bool, leave_room: bool) -> ModelResponse:
        """A `closing` call may follow a stop. `leave_room` keeps back enough for one."""
        client, attempt = self._client, 0
        while True:
            attempt += 1
            await self._keep_pace(run, closing)
            outcome = await self._attempt(closing, leave_room)
            if isinstance(outcome, ModelResponse) or not outcome.unreachable:
                client.reachable = True
            elif attempt > client.retries and not client.reachable:
                client.reachable = False
            if isinstance(outcome, ModelResponse):
                return outcome
            # A wrong address is waited for once, and not again for every example.
            retries = 0 if client.reachable is False else client.retries
            # Text that has been shown cannot be taken back, so its call is not made again.
            may_retry = outcome.transient and not self.streamed and attempt <= retries
            if not may_retry or (outcome.retry_after or 0) > _LONGEST_WAIT_SECONDS:
                raise self._error(outcome, attempt)
            await self._back_off(run, outcome, attempt, closing)

    async def _attempt(self, closing: bool, leave_room: bool) -> ModelResponse | _Failure:
        client, conversation = self._client, self._conversation
        request = None
        if not is_seen_on_http(client.connected, client.settings):
            request = described(conversation.messages, conversation.parameters, client.settings)
        step = client.meter.step(
            client.model_name,
            request=request,
            cap=self._users_cap,
            evaluations=1,
            closing=closing,
            leaves_room=leave_room,
        )
        try:
            async with step:
                reply = await self._send(step, closing)
        except ConfigurationError:
            raise
        except Exception as error:  # Not raised from: it may hold the request and its key.
            failure = _diagnose(error, client.address, client.secrets)
        else:
            self._refuse_if_unfinished(reply)
            self.streamed.clear()
            return reply
        finally:
            self.usage = sum(map(TokenUsage.of, step.records), self.usage)
        if step.problem:
            refusal = ModelError(f"{client.name}: {step.problem}")
            refusal.status_code = failure.status_code or step.records[-1].status
            raise refusal
        return failure

    async def _send(self, step: Step, closing: bool) -> ModelResponse:
        conversation = self._conversation
        settings: dict[str, Any] = {}
        if closing and conversation.parameters.function_tools:
            settings["tool_choice"] = "none"
        on_text = self._pass_on_text if self._on_text else None
        try:
            reply = await self._client.send(
                conversation.messages, conversation.parameters, step.cap, settings, on_text
            )
        except Exception as error:
            if _is_unbilled(error) and not self.streamed:
                step.report_error(_status_of(error))
            raise
        if (used := reply.usage).input_tokens and not used.unmeasured_requests:
            step.report(
                used.input_tokens,
                used.output_tokens,
                hit_cap=reply.finish_reason == "length",
                cache_read_tokens=used.cache_read_tokens,
                cache_write_tokens=used.cache_write_tokens,
            )
        return reply

    def _refuse_if_unfinished(self, reply: ModelResponse) -> None:
        is_pending = reply.state == "incomplete" and reply.finish_reason is None
        if is_pending or reply.state == "suspended":
            raise ModelError(f"{self._client.name} gave a reply that is still queued or paused")

    def _pass_on_text(self, text: str) -> None:
        self.streamed.append(text)
        if self._on_text:
            self._on_text(text)

    async def _back_off(
        self, run: AsyncRun, failure: _Failure, attempt: int, closing: bool
    ) -> None:
        seconds = failure.retry_after
        if seconds is None:
            doubled = self._client.retry_delay * 2 ** min(attempt - 1, 32)
            seconds = min(doubled, _LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
        await _pause(run, seconds, closing)

    async def _keep_pace(self, run: AsyncRun, closing: bool) -> None:
        """Before the reservation, so that a call which waits holds none of a budget."""
        client = self._client
        if (rate := client.requests_per_minute) is not None:
            while seconds := _take_turn((client.address, client.name), rate):
                if await _pause(run, seconds, closing):
                    return

    def _error(self, failure: _Failure, attempts: int) -> ModelError:
        message = f"{self._client.name} failed"
        if attempts > 1:
            message += f" {attempts} times"
        if failure.retry_after:
            message += f" and asked for a wait of {failure.retry_after:g} s"
        kind = ModelSetupError if failure.wrong_setup else ModelError
        error = kind(f"{message}: {failure.message}")
        error.status_code = failure.status_code
        return error


async def _pause(run: AsyncRun, seconds: float, closing: bool) -> bool:
    """True if a stop cut it short. A closing call may follow a stop, so it waits in full."""
    if closing:
        await anyio.sleep(seconds)
    return not closing and await run.wait(seconds)


@dataclass(frozen=True)
class _Failure:
    """A failed attempt: what to tell the user, and whether to try again."""

    message: str
    status_code: int | None
    transient: bool
    """Whether the same request may succeed later."""
    wrong_setup: bool
    unreachable: bool
    retry_after: float | None


def _diagnose(error: Exception, address: str, secrets: list[str]) -> _Failure:
    status = _status_of(error)
    wrong_setup = _refuses_key(error) or isinstance(error, UserError) or status in _WRONG_SETUP
    unreachable = _is_unreachable(error)
    message = _describe(error, secrets)
    if address and isinstance(error, ModelConnectionError):
        what = "could not connect to" if unreachable else "got no whole reply from"
        message = f"{what} {address} ({message.rstrip('.')})"
    return _Failure(
        message=message,
        status_code=status,
        transient=_is_transient(error),
        wrong_setup=wrong_setup,
        unreachable=unreachable,
        retry_after=_wait_asked_for(error),
    )


def _status_of(error: Exception) -> int | None:
    return error.status_code if isinstance(error, ModelHTTPError) else None


def _is_unbilled(error: Exception) -> bool:
    """Whether the provider gave an error reply, or never had the request."""
    return isinstance(error, ModelHTTPError | UserError) or _is_unreachable(error)


def _is_unreachable(error: Exception) -> bool:
    return isinstance(error, ModelConnectionError) and error.phase == "connect"


def _refuses_key(error: Exception) -> bool:
    """A gateway also answers 403 to one prompt that it dislikes, and only its words tell which."""
    if isinstance(error, ModelHTTPError) and error.status_code == 403:
        said = str(error.body)
        if _ABOUT_CONTENT.search(said) or not _ABOUT_ACCESS.search(said):
            return False
    return isinstance(error, ModelAuthenticationError)


def _wait_asked_for(error: Exception) -> float | None:
    if not isinstance(error, ModelAPIError):
        return None
    if error.retry_after is None and _is_transient(error):
        for pattern in _WAITS:
            if found := pattern.search(str(error.body).lower()):
                amounts = re.findall(_AMOUNT, found[1])
                return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in amounts)
    return error.retry_after


def _is_transient(error: Exception) -> bool:
    if isinstance(error, ModelQuotaExceededError | ModelRequestRejectedError):
        return False
    if isinstance(error, ModelHTTPError):
        if error.provider_retry_hint is not None:
            return error.provider_retry_hint
        return error.status_code in _TRANSIENT or error.status_code >= 500
    return isinstance(error, ModelAPIError)


def _describe(error: Exception, secrets: list[str]) -> str:
    if _refuses_key(error):
        # Servers quote the key, or a part of it, which no search for the whole would find.
        status = f" (HTTP {error.status_code})" if isinstance(error, ModelHTTPError) else ""
        return f"the provider refused the API key{status}. Check the key and what it may use."
    if isinstance(error, ModelHTTPError):
        message = f"HTTP {error.status_code}: {error.body}"
    elif isinstance(error, ModelAPIError | UserError):
        message = str(error)
    else:
        message = f"its client could not make the call or read the reply ({error!r})"
    for secret in secrets:
        message = message.replace(secret, "[hidden]")
    return message[:_LONGEST_MESSAGE]


def _take_turn(model: object, requests_per_minute: float) -> float:
    """0 if a request may be sent now, and otherwise the seconds to wait before asking again.

    Requests are spaced evenly, since providers enforce a minute's limit over shorter times too.
    Nothing is booked ahead, so a caller that is stopped leaves no gap.
    """
    with _lock:
        now = time.monotonic()
        if model in _last_sent and (wait := _last_sent[model] + 60 / requests_per_minute - now) > 0:
            return wait
        _last_sent[model] = now
        return 0.0
