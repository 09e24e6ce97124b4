"""Says what kind of model is inside any of pydantic-ai's wrappers."""

from __future__ import annotations

import sys

from pydantic_ai import models
from pydantic_ai.models.wrapper import WrapperModel


def unwrapped(connected: models.Model) -> models.Model:
    return unwrapped(connected.wrapped) if isinstance(connected, WrapperModel) else connected


def speaks_chat(connected: models.Model) -> bool:
    """Whether it is a client of Chat Completions. OpenAI's SDK may not be installed."""
    kind = getattr(sys.modules.get("pydantic_ai.models.openai"), "OpenAIChatModel", ())
    return isinstance(unwrapped(connected), kind)
