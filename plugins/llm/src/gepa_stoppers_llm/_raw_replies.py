"""Recovers what pydantic-ai drops from a reply of Chat Completions.

Once a `<think>` that was never closed has been dropped, reasoning looks like an answer. So the text
is noted as a reply passes the hook for validating one.
"""

from __future__ import annotations

import copy
from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic_ai import models
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.wrapper import WrapperModel

from ._reasoning import AS_WRITTEN, as_written
from ._wrappers import speaks_chat


@dataclass
class _Notes:
    text: str = ""


_notes: ContextVar[_Notes] = ContextVar("gepa_stoppers.llm.notes")


def with_notes(connected: models.Model) -> models.Model:
    """A copy that takes notes. A class of the user's own may keep state, and is left as it is."""
    if not (speaks_chat(connected) and type(connected).__module__.startswith("pydantic_ai.")):
        return connected
    noting = copy.copy(connected)
    if isinstance(noting, WrapperModel):
        noting.wrapped = with_notes(noting.wrapped)
    else:
        noting.__class__ = _noting_model(type(connected))
    return noting


async def in_full(request: Awaitable[ModelResponse]) -> ModelResponse:
    token = _notes.set(notes := _Notes())
    try:
        reply = await request
    finally:
        _notes.reset(token)
    if notes.text and notes.text != as_written(reply):
        reply.metadata = {**(reply.metadata or {}), AS_WRITTEN: notes.text}
    return reply


def _note(reply: Any) -> None:
    notes = _notes.get(_Notes())
    for choice in (getattr(reply, "choices", None) or [])[:1]:
        if isinstance(text := getattr(getattr(choice, "message", None), "content", None), str):
            notes.text = text


@cache
def _noting_model(base: Any) -> type:
    class NotingModel(base):  # type: ignore[misc]
        def validate_completion(self, response: Any) -> Any:
            _note(response)
            return super().validate_completion(response)

    return NotingModel
