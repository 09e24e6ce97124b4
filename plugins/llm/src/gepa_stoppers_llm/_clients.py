"""Gives each thread its own client for a model, and imports pydantic-ai at the first use."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ._models import Model

if TYPE_CHECKING:
    from ._client import Client


def client_of(model: Model) -> Client:
    from ._client import Client  # Takes over a second, for which only users of a model should wait.

    client: Client | None = model._clients.client
    if client is None or client.pid != os.getpid():
        model._clients.client = client = Client(model)
    return client
