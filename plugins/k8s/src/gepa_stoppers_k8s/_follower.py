"""Keeps up with one object by watch, through whatever happens to the connection."""

from __future__ import annotations

import logging
import random
from collections.abc import Callable
from contextlib import aclosing

import anyio

from gepa_stoppers import EvolutionError

from ._cluster import Cluster, R, Target

# A connection that dies in silence looks like an object that doesn't change, so none is kept long.
_RENEW_SECONDS = 45.0
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 3.0

_log = logging.getLogger("gepa_stoppers.k8s")
_jitter = random.SystemRandom()  # A fleet whose tasks all seed `random` must not retry in step.


async def follow(
    cluster: Cluster,
    target: Target[R],
    on_sight: Callable[[R | None], None],
    on_failure: Callable[[EvolutionError], None],
) -> None:
    """Run until cancelled. Each watch starts from a fresh look, so a gap or a 410 hides nothing."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        try:
            found, version = await cluster.find(target)
            on_sight(found)
            with anyio.move_on_after(_RENEW_SECONDS):
                async with aclosing(cluster.changes(target, version)) as changes:
                    async for found in changes:
                        on_sight(found)
            pause = _FIRST_PAUSE_SECONDS
        except EvolutionError as error:
            _log.debug("Trying again: %s", error)
            on_failure(error)
            await anyio.sleep(_jitter.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
