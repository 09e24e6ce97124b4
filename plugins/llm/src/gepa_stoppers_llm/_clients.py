"""Gives each thread its own client for a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._models import Model

if TYPE_CHECKING:
    from ._client import Client


def client_of(model: Model) -> Client:
    from ._client import Client  # Takes over a second, for which only users of a model should wait.

    client: Client = model._clients.client or Client(model)
    model._clients.client = client
    return client
