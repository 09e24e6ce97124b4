"""Recovers what pydantic-ai drops from a reply of Chat Completions.

Once a `<think>` that was never closed has been dropped, reasoning looks like an answer. So the text
is kept as a reply passes the hook for validating one.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic_ai import models
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.wrapper import WrapperModel

from ._providers import unwrapped
from ._reasoning import AS_WRITTEN, as_written


@dataclass
class _RawText:
    text: str = ""


_raw_text: ContextVar[_RawText] = ContextVar("gepa_stoppers.llm.raw_text")


def with_raw_text(connected: models.Model) -> models.Model:
    """A copy that keeps raw text. A user's own class may have state, so it is left as it is."""
    if not (_speaks_chat(connected) and type(connected).__module__.startswith("pydantic_ai.")):
        return connected
    copied = copy.copy(connected)
    if isinstance(copied, WrapperModel):
        copied.wrapped = with_raw_text(copied.wrapped)
    else:
        copied.__class__ = _keeping_subclass(type(connected))
    return copied


async def keeping_raw_text(request: Awaitable[ModelResponse]) -> ModelResponse:
    """The reply, with its raw text in its metadata if pydantic-ai changed that text."""
    token = _raw_text.set(raw := _RawText())
    try:
        reply = await request
    finally:
        _raw_text.reset(token)
    if raw.text and raw.text != as_written(reply):
        reply.metadata = {**(reply.metadata or {}), AS_WRITTEN: raw.text}
    return reply


def _speaks_chat(connected: models.Model) -> bool:
    """Whether it is a client of Chat Completions. OpenAI's SDK may not be installed."""
    kind = getattr(sys.modules.get("pydantic_ai.models.openai"), "OpenAIChatModel", ())
    return isinstance(unwrapped(connected), kind)


def _keep(reply: Any) -> None:
    raw = _raw_text.get(_RawText())
    for choice in (getattr(reply, "choices", None) or [])[:1]:
        if isinstance(text := getattr(getattr(choice, "message", None), "content", None), str):
            raw.text = text


@cache
def _keeping_subclass(base: Any) -> type:
    class KeepingModel(base):  # type: ignore[misc]
        def validate_completion(self, response: Any) -> Any:
            _keep(response)
            return super().validate_completion(response)

    return KeepingModel
