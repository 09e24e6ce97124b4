"""One model, ready to call: its pydantic-ai client, settings and price."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, cast

from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from gepa_stoppers import ConfigurationError

from ._models import Model
from ._policy import is_budgeted
from ._prices import Price, given_price, listed_price
from ._providers import address_of, connect, secrets_of

_ANNOUNCEMENT_TOKENS = 512


class Client:
    def __init__(self, model: Model) -> None:
        self.connected = connect(model)
        self.name = self.connected.model_name
        self.address = address_of(self.connected)
        self.reachable: bool | None = None
        """True for good once an attempt connects. False if a call ran out of retries first."""
        self.secrets = secrets_of(model, self.connected)
        self.retries = model.retries
        self.retry_delay = model.retry_delay
        self.settings: dict[str, Any] = {
            # Else some models get a paragraph of pydantic-ai's before every system prompt.
            "framing_announcement": "never",
            **(self.connected.settings or {}),
            **model.settings,
            # The SDK must not retry unseen, since each attempt needs a reservation of its own.
            "max_retries": 0,
        }
        announces = self.settings["framing_announcement"] != "never"
        self.added_tokens = _ANNOUNCEMENT_TOKENS if announces else 0
        """The most input that the client adds to a conversation."""
        self._given_price = given_price(model.prices) if model.prices else None

    def price(self) -> Price | None:
        tier = self.settings.get("openai_service_tier") or self.settings.get("service_tier")
        return self._given_price or listed_price(self.connected, tier)

    def require(self, needs: Collection[str]) -> None:
        """Refuse a budget that could not hold with this model."""
        if is_budgeted(needs) and hasattr(self.connected, "models"):
            raise ConfigurationError(
                "a FallbackModel makes several calls under one reservation, so a token or cost "
                "limit could not hold. Give one model."
            )
        if "cost" in needs and self.price() is None:
            raise ConfigurationError(
                f"a cost limit needs a price, and none is known for {self.name}. Give the model "
                'prices={"input": ..., "output": ...} in US dollars per million tokens, '
                "or limit tokens instead."
            )

    async def send(
        self,
        messages: list[ModelMessage],
        parameters: ModelRequestParameters,
        settings: dict[str, Any],
        on_text: Callable[[str], None] | None,
    ) -> ModelResponse:
        """Make one attempt. With `on_text`, the reply is streamed."""
        options: dict[str, Any] = {
            "model_settings": cast(ModelSettings, self.settings | settings),
            "model_request_parameters": parameters,
        }
        if on_text is None:
            return await model_request(self.connected, messages, **options)
        async with model_request_stream(self.connected, messages, **options) as stream:
            async for event in stream:
                match event:
                    case (
                        PartStartEvent(part=TextPart(content=text))
                        | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                    ) if text:
                        on_text(text)
            response = stream.get()
        if self._broke_off(response):
            raise ModelConnectionError(self.name, "the stream ended early", phase="read")
        return response

    def _broke_off(self, response: ModelResponse) -> bool:
        """A stream that is closed halfway raises nothing, and may even be marked as finished."""
        if self.connected.provider is None or "finish_reason" in (response.provider_details or {}):
            return False
        return response.finish_reason is None or bool(response.usage.unmeasured_requests)
