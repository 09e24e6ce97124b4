"""The queue between a tool loop and the reader of its text."""

from __future__ import annotations

from collections import deque

import anyio


class Outbox:
    """Text on its way to the reader. Writing never waits, so a slow reader holds no call open."""

    def __init__(self) -> None:
        self._items: deque[str | anyio.Event | None] = deque()
        self._arrival: anyio.Event | None = None

    def write(self, item: str | anyio.Event | None) -> None:
        """None ends the text."""
        self._items.append(item)
        if self._arrival is not None:
            self._arrival.set()

    async def drained(self) -> None:
        """Wait until the reader has had everything, and asks for more."""
        self.write(reached := anyio.Event())
        await reached.wait()

    async def read(self) -> str | None:
        while True:
            if not self._items:
                self._arrival = anyio.Event()
                await self._arrival.wait()
            elif self._items[0] is None:
                return None
            elif isinstance(item := self._items.popleft(), anyio.Event):
                item.set()
            else:
                return item
