"""Keeps the clients of named models, and their connections, from one call to the next.

pydantic-ai closes a model's connections when the last `async with` on it ends. So one more is held
open, by an async generator, which asyncio closes when its event loop shuts down.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncGenerator

import anyio
import sniffio
from pydantic_ai import models

from ._models import Model
from ._providers import connect
from ._raw_replies import with_raw_text

_MOST_KEPT = 16


class _Pool(threading.local):
    def __init__(self) -> None:
        self.made: dict[object, models.Model] = {}
        self.held: dict[int, models.Model] = {}
        self.loop: asyncio.AbstractEventLoop | None = None
        self.keeper: AsyncGenerator[None, None] | None = None


# By process: a forked child must neither use its parent's connections nor close them.
_pools: dict[int, _Pool] = {}


def connected_to(model: Model) -> models.Model:
    """Models that are reached in the same way share one, as `openai(name)` in a loop makes many."""
    if not isinstance(model.name, str):
        return with_raw_text(connect(model))
    made = _pool().made
    key = model.name, model.base_url, model.api_key, frozenset(os.environ.items())
    made[key] = connected = made.pop(key, None) or with_raw_text(connect(model))
    if len(made) > _MOST_KEPT:
        del made[next(iter(made))]
    return connected


async def keep_open(connected: models.Model) -> None:
    """On asyncio alone, since trio warns of a generator that is left open."""
    pool = _pool()
    loop = asyncio.get_running_loop() if sniffio.current_async_library() == "asyncio" else None
    with anyio.CancelScope(shield=True):
        if pool.loop is not loop:
            earlier, pool.loop, pool.held = pool.keeper, loop, {}
            pool.keeper = _close_at_shutdown(pool.held) if loop else None
            if pool.keeper:
                await anext(pool.keeper)
            if earlier:  # It is still open if its loop was dropped without being shut down.
                await earlier.aclose()
        if loop and id(connected) not in pool.held:
            pool.held[id(connected)] = connected
            await connected.__aenter__()
            if len(pool.held) > _MOST_KEPT:
                await _release_oldest(pool.held)


def _pool() -> _Pool:
    return _pools.get(os.getpid()) or _pools.setdefault(os.getpid(), _Pool())


async def _close_at_shutdown(held: dict[int, models.Model]) -> AsyncGenerator[None, None]:
    try:
        yield
    finally:
        while held:
            await _release_oldest(held)


async def _release_oldest(held: dict[int, models.Model]) -> None:
    with contextlib.suppress(RuntimeError):  # Its connections' loop may be closed already.
        await held.pop(next(iter(held))).__aexit__(None, None, None)
