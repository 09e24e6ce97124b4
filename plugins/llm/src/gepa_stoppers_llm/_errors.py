from __future__ import annotations

import inspect
from collections.abc import Callable

from gepa_stoppers import ConfigurationError, EvolutionError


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
