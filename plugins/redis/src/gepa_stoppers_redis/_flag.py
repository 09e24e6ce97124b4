from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

import anyio
from pydantic import Field

from gepa_stoppers import Duration, Grace, Stopper, StopperState, validated

from ._options import Name, Patience, Url
from ._server import OUTAGE_ERRORS, Server

_LONGEST_REASON = 200


class RedisFlagStopper(Stopper):
    """Stop when a flag that many runs share is set."""

    live = True
    needs_polling = False

    @validated
    def __init__(
        self,
        name: Name,
        *,
        url: Url = None,
        interval: Annotated[Duration, Field(description="Seconds between looks at it.")] = 0.1,
        patience: Patience = 10.0,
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
        self._server = Server(url)
        self._explanation = ""

    def set(self, reason: str = "") -> None:
        """Stop all runs that watch this flag, now or later. This blocks, and needs no run."""
        self._server.send_once("SET", self._key, reason)

    def clear(self) -> None:
        """Let runs start again. This blocks, and needs no run."""
        self._server.send_once("DEL", self._key)

    def __call__(self, state: StopperState) -> bool:
        return bool(self._explanation)

    async def setup(self) -> None:
        self._explanation, self.interrupts = "", self._flag_interrupts
        await self._server.connect(self._look, self.patience)

    async def watch(self, wake: Callable[[], None]) -> None:
        try:
            while not self._explanation:
                await anyio.sleep(self.interval)
                await self._server.keep_trying(self._look, self.patience)
        except OUTAGE_ERRORS as error:
            self.interrupts = True  # First, since another thread may ask at any moment.
            self._explanation = str(error)
        wake()

    def cleanup(self) -> None:
        self._server.close()

    def explain(self, state: StopperState) -> str:
        return self._explanation or f"the flag {self.name!r} is not set"

    async def _look(self) -> None:
        reason = await self._server.send("GET", self._key)
        if reason is not None:
            # Quoted, so that control characters reach no terminal.
            because = f": {reason[:_LONGEST_REASON]!r}" if reason else ""
            self._explanation = f"the flag {self.name!r} is set{because}"
