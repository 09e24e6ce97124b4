"""Finds the field in which a server of Chat Completions reads the output cap."""

from __future__ import annotations

import re
from typing import Any

from pydantic_ai import models

from ._wrappers import speaks_chat

_OPENAIS_HOSTS = re.compile(r"//([\w.-]+\.)?(api\.openai\.com|azure\.com)(:|/|$)")
_OLD, _NEW = "max_tokens", "max_completion_tokens"
_REJECTS_A_FIELD = re.compile(
    r"unsupported|not supported|unknown|unrecognized|not permitted|extra|both|same time", re.I
)


class CapFields:
    """OpenAI's reasoning models reject the old field, and many servers ignore the new one.

    A server that may be either is sent both, and then each alone if it rejects that.
    """

    def __init__(self, connected: models.Model) -> None:
        is_in_doubt = (
            speaks_chat(connected)
            and "openai_chat_supports_max_completion_tokens" not in connected.profile
            and not _OPENAIS_HOSTS.search(connected.base_url or "")
        )
        self._choices = [(_NEW, _OLD), (_NEW,), (_OLD,)] if is_in_doubt else []

    @property
    def current(self) -> tuple[str, ...]:
        """Empty if it is left to pydantic-ai."""
        return self._choices[0] if self._choices else ()

    def extra_body(self, cap: int) -> dict[str, Any]:
        from openai import Omit  # Only a model that has `current` fields is sure to have the SDK.

        return {name: cap if name in self.current else Omit() for name in (_NEW, _OLD)}

    def adapt(self, sent: tuple[str, ...], rejection: str) -> bool:
        """True if it was these fields that the server rejected, and there are others to try."""
        is_cause = any(name in rejection for name in sent) and _REJECTS_A_FIELD.search(rejection)
        if not is_cause or sent == self._choices[-1]:
            return False
        if sent in self._choices:  # Calls that were made at once are all rejected.
            self._choices.remove(sent)
        return True
