from __future__ import annotations

from gepa_stoppers import ConfigurationError, EvolutionError


class ModelError(EvolutionError):
    """A model call failed and will not be tried again, or its reply cannot be used."""

    status_code: int | None = None
    """The HTTP status of the last attempt, if it had one."""


class ModelSetupError(ModelError, ConfigurationError):
    """A wrong key, name or setting. Every later call would fail too, so it ends an evolution."""
