from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Annotated

import anyio
from pydantic import Field

from gepa_stoppers import ConfigurationError, Duration, Grace, Stopper, StopperState, validated
from gepa_stoppers_budgets import Unavailable, open_store

from ._store import RedisStore, default_url

_LONGEST_REASON = 200


class RedisFlagStopper(Stopper):
    """Stop when a flag that many runs share is set."""

    live = True
    needs_polling = False

    @validated
    def __init__(
        self,
        name: Annotated[str, Field(min_length=1, description="Runs that give it share a flag.")],
        *,
        url: Annotated[str | None, Field(description="The server. By default, $REDIS_URL.")] = None,
        interval: Annotated[Duration, Field(description="Seconds between looks at it.")] = 0.1,
        patience: Annotated[Duration, Field(description="Seconds that Redis may be away.")] = 10.0,
        grace: Grace = 5.0,
        interrupts: Annotated[
            bool, Field(description="Whether the flag pauses runs, to be resumed, or ends them.")
        ] = False,
    ) -> None:
        self.name = name
        self.interval = interval
        self.patience = patience
        self.grace = grace
        self.interrupts = self._flag_interrupts = interrupts
        self._key = f"gepa-stoppers:flag:{name}"
        store = open_store(default_url() if url is None else url)
        if not isinstance(store, RedisStore):
            raise ConfigurationError("url: a flag needs a Redis server")
        self._store = store
        self._explanation = ""

    def set(self, reason: str = "") -> None:
        """Stop all runs that watch this flag, now or later. This blocks, and needs no run."""
        self._store.send("SET", self._key, reason)

    def clear(self) -> None:
        """Let runs start again. This blocks, and needs no run."""
        self._store.send("DEL", self._key)

    def __call__(self, state: StopperState) -> bool:
        return bool(self._explanation)

    async def setup(self) -> None:
        self._explanation, self.interrupts = "", self._flag_interrupts
        await self._store.workers.keep_trying(self._look, self.patience)

    async def watch(self, wake: Callable[[], None]) -> None:
        try:
            while not self._explanation:
                await anyio.sleep(self.interval)
                await self._store.workers.keep_trying(self._look, self.patience)
        except (Unavailable, ConfigurationError) as error:  # A password may have been withdrawn.
            self.interrupts = True  # First, since another thread may ask at any moment.
            self._explanation = str(error)
        wake()

    def explain(self, state: StopperState) -> str:
        return self._explanation or f"the flag {self.name!r} is not set"

    async def _look(self) -> None:
        reason = await self._store.workers.call(partial(self._store.send, "GET", self._key))
        if reason is not None:
            # Quoted, so that control characters reach no terminal.
            because = f": {reason[:_LONGEST_REASON]!r}" if reason else ""
            self._explanation = f"the flag {self.name!r} is set{because}"
