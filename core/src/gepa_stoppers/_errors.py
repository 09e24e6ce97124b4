from __future__ import annotations

import re
from typing import Any

_KEY_IN_A_URL = re.compile(r"([?&](?:api[-_]?)?key=)[^&\s'\"]+", re.IGNORECASE)


class EvolutionError(Exception):
    """The base of every error that this library raises."""

    partial_result: Any = None
    """What the run had achieved, as its loop's own result type. None if no run had begun."""


class ConfigurationError(EvolutionError, ValueError):
    """A setting, policy or input that cannot work."""


class StopperError(EvolutionError):
    """A stopper raised. Its exception is the `__cause__`."""


class JournalError(EvolutionError):
    """A run's journal is in use, damaged, from a newer release, or cannot be written."""


def describe(error: BaseException) -> str:
    """For a result, a journal or a log. HTTP clients quote the URL, where Gemini takes its key."""
    text = _KEY_IN_A_URL.sub(r"\1...", str(error))
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
