"""One model, ready to call: its pydantic-ai client, and its meter."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.exceptions import ModelAPIError, ModelConnectionError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import ModelRequestParameters

from gepa_stoppers_meter import Meter, ModelName, OptionNames, Options, Price

from ._connections import connected_to, keep_open
from ._errors import Warnings
from ._models import Model
from ._providers import (
    address_of,
    one_attempt,
    secrets_of,
    settings_without_retries,
    stop_botocore_retrying,
)
from ._raw_replies import keeping_raw_text

_NAMES = OptionNames(
    prices='the model prices={"input": ..., "output": ...}',
    max_output_tokens="max_output_tokens",
)
_SECONDS_TO_CANCEL = 1.0


class Client:
    def __init__(self, model: Model) -> None:
        self.pid = os.getpid()
        self.connected = connected = connected_to(model)
        self.name = connected.model_name
        self.address = address_of(connected)
        self.reachable: bool | None = None
        """True for good once an attempt connects. False if a call ran out of retries first."""
        self.secrets = secrets_of(model, connected)
        self.requests_per_minute = model.requests_per_minute
        self.retries = model.retries
        self.retry_delay = model.retry_delay
        self.settings: dict[str, Any] = {
            # Else some models get a paragraph of pydantic-ai's before every system prompt.
            "framing_announcement": "never",
            **(connected.settings or {}),
            **model.settings,
            **settings_without_retries(connected),
        }
        self.warnings = Warnings()
        self.model_name = ModelName(self.name, connected.system, connected.base_url or "")
        members = getattr(connected, "models", [connected])  # A FallbackModel has several.
        self._names = [ModelName(it.model_name, it.system, it.base_url or "") for it in members]
        names = (each.name for each in (self.model_name, *self._names))
        prices = dict.fromkeys(names, model.prices) if model.prices else None
        self.meter = Meter(Options(prices=prices), _NAMES)
        self._is_named = isinstance(model.name, str)
        stop_botocore_retrying(connected)

    def require(self, needs: Collection[str]) -> None:
        """Refuse a budget that could not hold with this model."""
        for name in self._names if "cost" in needs else ():
            self.meter.require_price(name)

    def prices(self) -> list[Price]:
        """Each that a call may be billed at. Empty if any of its models has no known price."""
        known = [self.meter.prices_of(name) for name in self._names]
        return [price for prices in known for price in prices] if all(known) else []

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        if self._is_named:  # When a user's own model is opened and closed is up to them.
            await keep_open(self.connected)
        async with self.connected:
            yield

    async def send(
        self,
        messages: list[ModelMessage],
        parameters: ModelRequestParameters,
        cap: int | None,
        settings: dict[str, Any],
        on_text: Callable[[str], None] | None,
    ) -> ModelResponse:
        """Make one attempt. With `on_text`, the reply is streamed."""
        settings = self.settings | settings | ({"max_tokens": cap} if cap else {})
        options = {"model_settings": settings, "model_request_parameters": parameters}
        with one_attempt():
            return await keeping_raw_text(
                self._stream(messages, options, on_text)
                if on_text
                else self._ask(messages, options)
            )

    async def _ask(self, messages: list[ModelMessage], options: dict[str, Any]) -> ModelResponse:
        """A reply that was queued in the background is asked after until it is done."""
        reply = await model_request(self.connected, messages, **options)
        try:
            while (seconds := self.connected.continuation_delay(reply)) is not None:
                await anyio.sleep(seconds)
                reply = await model_request(self.connected, [*messages, reply], **options)
        except ModelAPIError as error:  # Whatever its status, the job may have been billed.
            problem = f"a queued reply could not be fetched: {type(error).__name__}"
            raise ModelConnectionError(self.name, problem, phase="read") from None
        finally:
            await self._cancel_if_queued(reply)
        return reply

    async def _stream(
        self, messages: list[ModelMessage], options: dict[str, Any], on_text: Callable[[str], None]
    ) -> ModelResponse:
        async with model_request_stream(self.connected, messages, **options) as stream:
            try:
                async for event in stream:
                    match event:
                        case (
                            PartStartEvent(part=TextPart(content=text))
                            | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                        ) if text:
                            on_text(text)
            finally:
                await self._cancel_if_queued(response := stream.get())
        if self._broke_off(response):
            raise ModelConnectionError(self.name, "the stream ended early", phase="read")
        return response

    async def _cancel_if_queued(self, reply: ModelResponse) -> None:
        """Hanging up does not end a job in the background."""
        if reply.finish_reason is None and (reply.provider_details or {}).get("background"):
            with anyio.move_on_after(_SECONDS_TO_CANCEL, shield=True), suppress(ModelAPIError):
                await self.connected.cancel_suspended_response(reply)

    def _broke_off(self, response: ModelResponse) -> bool:
        """A stream that is closed halfway raises nothing, and may even be marked as finished."""
        if self.connected.provider is None or "finish_reason" in (response.provider_details or {}):
            return False
        return response.finish_reason is None or bool(response.usage.unmeasured_requests)
