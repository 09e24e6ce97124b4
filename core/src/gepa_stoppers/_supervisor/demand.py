"""How a call that can be made smaller tells a run what to reserve for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from .._calls import CallRecord
from .._protocol import Remaining

Size = tuple[int, float | None]
"""Tokens and US dollars. The dollars are None if the price is not known."""
Shrink = Callable[[Remaining], Size | None]


@dataclass(frozen=True)
class Room:
    """What one run has for a call at this moment."""

    free: Remaining = field(default_factory=Remaining)
    """What is neither spent nor reserved."""
    callers: int = 1
    """The calls that are in flight or waiting, this one included."""
    is_shared: bool = False
    """Whether other runs draw on it too."""
    ceiling: Remaining = field(default_factory=Remaining)
    """The most that the call's other runs could allow it."""


class Demand(Protocol):
    """The last size that it gave is the one that is reserved."""

    def size(self, room: Room) -> Size:
        """What to ask for. If that does not fit, the call waits, and is asked again."""

    def shrink(self, room: Remaining) -> Size | None:
        """For a call that has all the room: a smaller size that fits, or None to stop the run."""

    def if_lost(self) -> tuple[CallRecord, CallRecord]:
        """The least and the most that the call counts as if its cost is never learned."""

    def explain(self) -> str:
        """What takes up its size, for a run that it stops."""


class FixedDemand:
    """The same size in any room. If it is lost, it counts as all of that."""

    def __init__(self, tokens: int | None, cost: float | None, shrink: Shrink | None) -> None:
        self._size: Size = tokens or 0, cost if tokens or cost is not None else 0.0
        self._shrink = shrink

    def size(self, room: Room) -> Size:
        return self._size

    def shrink(self, room: Remaining) -> Size | None:
        smaller = self._shrink(room) if self._shrink else None
        if smaller is None or smaller[0] >= self._size[0]:
            return None
        self._size = smaller
        return smaller

    def if_lost(self) -> tuple[CallRecord, CallRecord]:
        record = CallRecord(input_tokens=self._size[0], cost=self._size[1])
        return record, record

    def explain(self) -> str:
        return ""
