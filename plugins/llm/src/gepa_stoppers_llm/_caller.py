"""Gets one reply from a model, with retries. The meter bounds and charges each attempt."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import anyio
from pydantic_ai.messages import ModelResponse

from gepa_stoppers import AsyncRun, ConfigurationError
from gepa_stoppers_meter import Step

from ._client import Client
from ._conversation import Conversation
from ._describing import described, is_seen_on_http
from ._errors import ModelError, ModelSetupError
from ._failures import Failure, diagnose, is_unbilled, status_of
from ._pace import take_turn
from ._results import TokenUsage

_LONGEST_WAIT_SECONDS = 120.0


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

    async def _attempt(self, closing: bool, leave_room: bool) -> ModelResponse | Failure:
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
            failure = diagnose(error, client.address, client.secrets)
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
        on_text = self._hear if self._on_text else None
        try:
            reply = await self._client.send(
                conversation.messages, conversation.parameters, step.cap, settings, on_text
            )
        except Exception as error:
            if is_unbilled(error) and not self.streamed:
                step.report_error(status_of(error))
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

    def _hear(self, text: str) -> None:
        self.streamed.append(text)
        if self._on_text:
            self._on_text(text)

    async def _back_off(self, run: AsyncRun, failure: Failure, attempt: int, closing: bool) -> None:
        seconds = failure.retry_after
        if seconds is None:
            doubled = self._client.retry_delay * 2 ** min(attempt - 1, 32)
            seconds = min(doubled, _LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
        await _pause(run, seconds, closing)

    async def _keep_pace(self, run: AsyncRun, closing: bool) -> None:
        """Before the reservation, so that a call which waits holds none of a budget."""
        client = self._client
        if (rate := client.requests_per_minute) is not None:
            while seconds := take_turn((client.address, client.name), rate):
                if await _pause(run, seconds, closing):
                    return

    def _error(self, failure: Failure, attempts: int) -> ModelError:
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
    """True if a stop cut it short. After one, only a closing call could be admitted."""
    if closing:
        await anyio.sleep(seconds)
    return not closing and await run.wait(seconds)
