"""What the plugin raises, and what it warns of."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable

from gepa_stoppers import ConfigurationError, EvolutionError

_log = logging.getLogger("gepa_stoppers.llm")


class ModelError(EvolutionError):
    """A model call failed and will not be tried again, or its reply cannot be used."""

    status_code: int | None = None
    """The HTTP status of the last attempt, if it had one."""


class ModelSetupError(ModelError, ConfigurationError):
    """A wrong key, name or setting. Every later call would fail too, so it ends an evolution."""


def check_arguments(function: Callable[..., object], place: str, *names: str) -> None:
    """Refuse a callback now, which would otherwise fail only after a call was paid for."""
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        raise ConfigurationError(f"{place} should be a function of ({', '.join(names)})") from None
    except (ValueError, NameError):
        pass  # Some built-ins have no signature, and Python 3.14 evaluates the annotations in one.


class Warnings:
    """Logs each topic once, since thousands of calls may have the same problem."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def once(self, topic: str, message: str) -> None:
        if topic not in self._given:
            self._given.add(topic)
            _log.warning("%s", message)
