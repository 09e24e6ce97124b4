from __future__ import annotations

from typing import Any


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
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
