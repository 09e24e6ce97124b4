"""What a stopper offers if its budget is held outside the process, and several runs draw on it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ._protocol import NOTHING, Stopper, Usage


class SharedBudget(Stopper):
    """Before each piece of work a run claims its usage, and afterwards settles the difference.

    Any stopper that has `claim` is treated as one. Its other members here are optional.
    """

    budget_id: str | None = None
    """Equal for all that draw on one budget, and never secret."""

    def set_labels(self, labels: Mapping[str, str]) -> None:
        """Told the run's labels, before `setup`."""

    async def claim(self, usage: Usage) -> bool:
        """Take `usage` from a budget held elsewhere, atomically. False refuses the work."""
        raise NotImplementedError

    async def settle(self, correction: Usage) -> None:
        """Add the difference, maybe negative, between what was claimed and what was used."""

    async def unreserve(self, usage: Usage) -> None:
        """These claimed tokens and dollars are no longer in flight. `settle` has just said what
        was used of them."""

    async def wait_for_room(self) -> bool:
        """After a refused claim, pause and give True if other runs' work in flight may make room.

        The run asks this only when none of its own reservations can end before the claim is met.
        """
        return False

    def note_calls(self, count: int, estimated: Usage, spare: Usage) -> None:
        """Told with each `settle`, and once a second while calls are in flight.

        `count` is this run's calls that are in flight or waiting. `estimated` is the part of all
        that it has settled that nobody reported. `spare` is the part of what it has claimed that
        should not count if the process dies now.
        """

    def elsewhere(self) -> Usage:
        """What other runs have reserved, with their calls in flight or waiting as evaluations."""
        return NOTHING

    def merge_limits(self, other: Any) -> None:
        """Take on the limits of a later stopper with the same `budget_id`, which claims nothing."""

    def should_warn(self, topic: str) -> bool:
        """Whether this run is the one to send a warning, which `topic` tells from others.

        A shared budget says yes to one of its runs. This may block, in any thread.
        """
        return True

    def warning_failed(self, topic: str) -> None:
        """The warning that `should_warn` gave to this run was not delivered. This may block."""
