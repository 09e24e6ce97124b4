"""Counts the reasoning that some servers of Chat Completions report only in `total_tokens`.

pydantic-ai drops that field, so it is noted as a reply passes the hooks for validating one.
"""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Awaitable
from contextvars import ContextVar
from functools import cache
from typing import Any

from pydantic_ai import models
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.wrapper import WrapperModel

from ._wrappers import speaks_chat

_totals: ContextVar[list[int]] = ContextVar("gepa_stoppers.llm.totals")


def noting_totals(connected: models.Model) -> models.Model:
    """A copy that notes them. A class of the user's own may keep state, and is left as it is."""
    if not (speaks_chat(connected) and type(connected).__module__.startswith("pydantic_ai.")):
        return connected
    noting = copy.copy(connected)
    if isinstance(noting, WrapperModel):
        noting.wrapped = noting_totals(noting.wrapped)
    else:
        noting.__class__ = _noting_model(type(connected))
    return noting


async def counted_in_full(request: Awaitable[ModelResponse]) -> ModelResponse:
    totals: list[int] = []
    token = _totals.set(totals)
    try:
        reply = await request
    finally:
        _totals.reset(token)
    if (rest := max(totals, default=0) - reply.usage.total_tokens) > 0:
        reply.usage.output_tokens += rest
    return reply


def _note(reply: Any) -> None:
    if isinstance(total := getattr(getattr(reply, "usage", None), "total_tokens", None), int):
        _totals.get([]).append(total)


@cache
def _noting_model(base: Any) -> type:
    class NotingModel(base):  # type: ignore[misc]
        def validate_completion(self, response: Any) -> Any:
            _note(response)
            return super().validate_completion(response)

        @property
        def streamed_response_cls(self) -> type:
            return _noting_stream(super().streamed_response_cls)

    return NotingModel


@cache
def _noting_stream(base: Any) -> type:
    class NotingStream(base):  # type: ignore[misc]
        async def validate_chunks(self) -> AsyncIterator[Any]:
            async for chunk in super().validate_chunks():
                _note(chunk)
                yield chunk

    return NotingStream
