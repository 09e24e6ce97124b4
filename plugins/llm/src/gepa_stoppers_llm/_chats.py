"""Reads a chat, as OpenAI's, Gemini's or ShareGPT's data files write one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ._text import as_text
from ._values import parsed

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "model", "gpt", "ai"), "assistant"),
}


class Turn(NamedTuple):
    """Either is None if it is nothing that can be sent, such as a tool's result or an image."""

    role: str | None
    text: str | None


def turns_of(value: object) -> list[Turn]:
    """Empty unless it is a chat. Records that merely have a role, such as staff, are data."""
    messages = parsed(value)
    if not (isinstance(messages, list | tuple) and all(map(_is_message, messages))):
        return []
    return list(map(_turn, messages))


def without_answer(turns: list[Turn]) -> list[Turn]:
    """Up to the last turn that is not the assistant's."""
    places = (place for place, turn in enumerate(turns, 1) if turn.role != "assistant")
    return turns[: max(places, default=0)]


def answer_in(turns: list[Turn]) -> str | None:
    return turns[-1].text if turns and turns[-1].role == "assistant" else None


def _is_message(value: object) -> bool:
    if not isinstance(value, Mapping):
        return False
    if "role" in value:
        return any(key in value for key in ("content", "parts", "tool_calls"))
    return "value" in value and str(value.get("from")).lower() in _ROLES


def _turn(message: Mapping[str, Any]) -> Turn:
    role = _ROLES.get(str(message.get("role", message.get("from"))).lower())
    content = next((message[key] for key in ("content", "parts", "value") if key in message), None)
    if isinstance(content, list):
        texts = [part.get("text") if isinstance(part, Mapping) else part for part in content]
        content = "\n".join(map(str, texts)) if None not in texts else None
    return Turn(role, None if content is None or message.get("tool_calls") else as_text(content))
