"""Gets one reply from a model. Each attempt reserves its worst case, and then settles."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable
from typing import Any

import anyio
from pydantic_ai.messages import ModelResponse

from gepa_stoppers import AsyncRun, report_usage

from ._client import Client
from ._conversation import Conversation, is_measured
from ._errors import ModelError, ModelSetupError
from ._failures import Failure, diagnose
from ._policy import is_budgeted
from ._results import TokenUsage

_DEFAULT_OUTPUT_CAP = 4096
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
        self._chosen_cap = max_output_tokens or client.settings.get("max_tokens")
        self._cap: int = self._chosen_cap or _DEFAULT_OUTPUT_CAP
        self._on_text = on_text

    async def reply(self, run: AsyncRun, *, closing: bool, leave_room: bool) -> ModelResponse:
        """A `closing` call may follow a stop. `leave_room` keeps back enough for one."""
        client, attempt = self._client, 0
        while True:
            attempt += 1
            outcome = await self._attempt(run, closing, leave_room)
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

    def advice(self) -> str:
        """For a budget that was too small for even one call."""
        return (
            f"A call reserves {self._input_bound:,} tokens for its input "
            f"and {self._cap:,} for the reply. Lower max_output_tokens."
        )

    @property
    def _input_bound(self) -> int:
        return self._conversation.input_bound + self._client.added_tokens

    async def _attempt(
        self, run: AsyncRun, closing: bool, leave_room: bool
    ) -> ModelResponse | Failure:
        price = self._client.price()
        worst = TokenUsage(self._input_bound, self._cap, unmeasured_calls=1)
        worst_cost = price.at_most(worst.input_tokens, self._cap) if price else 0.0
        tokens, cost = worst.total_tokens, worst_cost
        if leave_room:  # The last call would read all of this one, and write as much again.
            tokens += worst.total_tokens + self._cap
            cost += price.at_most(worst.total_tokens, self._cap) if price else 0.0
        async with run.work(tokens=tokens, cost=cost if price else None, closing=closing):
            used, spent = worst, worst_cost
            try:
                outcome = await self._send(run, closing)
                if isinstance(outcome, Failure):
                    if not outcome.maybe_billed:
                        used, spent = TokenUsage(), 0.0
                elif is_measured(outcome):
                    # Counts that contradict each other have no price, and leave the worst standing.
                    with contextlib.suppress(ValueError):
                        spent = price.of(outcome.usage) if price else 0.0
                    used = TokenUsage(outcome.usage.input_tokens, outcome.usage.output_tokens)
            finally:
                self.usage += used
                report_usage(tokens=used.total_tokens, cost=spent if price else None)
        return outcome

    async def _send(self, run: AsyncRun, closing: bool) -> ModelResponse | Failure:
        conversation = self._conversation
        settings: dict[str, Any] = {}
        if self._chosen_cap or is_budgeted(run.needs):
            settings["max_tokens"] = self._cap
        if closing and conversation.parameters.function_tools:
            settings["tool_choice"] = "none"
        on_text = self._hear if self._on_text else None
        try:
            reply = await self._client.send(
                conversation.messages, conversation.parameters, settings, on_text
            )
        except Exception as error:  # Not raised from, since it may hold the request and its key.
            return diagnose(error, self._client.address, self._client.secrets)
        self.streamed.clear()
        return reply

    def _hear(self, text: str) -> None:
        self.streamed.append(text)
        if self._on_text:
            self._on_text(text)

    async def _back_off(self, run: AsyncRun, failure: Failure, attempt: int, closing: bool) -> None:
        seconds = failure.retry_after
        if seconds is None:
            doubled = self._client.retry_delay * 2 ** min(attempt - 1, 32)
            seconds = min(doubled, _LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
        # After a stop, only a closing call's retry could be admitted.
        await (anyio.sleep(seconds) if closing else run.wait(seconds))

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
