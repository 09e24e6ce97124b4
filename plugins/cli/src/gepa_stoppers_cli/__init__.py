"""The gepa-stoppers command."""

from ._app import main

__all__ = ["main"]
