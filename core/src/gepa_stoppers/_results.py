"""The base types that every loop gives to its hooks and its caller."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import cast


class StopReason(StrEnum):
    """What kind of thing ended a run."""

    COMPLETED = "completed"
    MAX_ITERATIONS = "max_iterations"
    PATIENCE = "patience"
    STOPPER_TRIGGERED = "stopper_triggered"
    KEYBOARD_INTERRUPT = "keyboard_interrupt"
    TIMEOUT = "timeout"
    """Reserved. The `timeout` stopper, like any other, gives STOPPER_TRIGGERED."""
    CANCELLED = "cancelled"
    ERROR = "error"


@dataclass(frozen=True)
class StopCause:
    """A stopper that fired, and its explanation at that moment."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


class _Undecided(int):
    """Reads as False, yet lets a run tell that `Record.accepted` was not given."""

    def __repr__(self) -> str:
        return "False"


UNDECIDED = cast(bool, _Undecided())


@dataclass(frozen=True, kw_only=True)
class Record:
    """One finished iteration."""

    iteration_number: int
    """Counted from 1."""
    score: float | None = None
    accepted: bool = UNDECIDED
    """Whether `score` is a new best. If it is left out, the run compares the scores."""
    candidate_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    """Why a run ended, and what it spent."""

    stop_reason: StopReason = StopReason.COMPLETED
    stopped_by: tuple[StopCause, ...] = ()
    explanation: str = ""
    """Why the run ended, in one line for people."""
    interrupted: bool = False
    """Whether the run was cut off and should be resumed."""
    final_score: float | None = None
    """The best score, or None if nothing was scored."""
    total_iterations: int = 0
    total_evaluations: int = 0
    total_tokens: int = 0
    cost: float | None = 0.0
    """US dollars, or None if tokens were used at an unknown price."""
    estimated_cost: float = 0.0
    """The part of `cost` that nobody reported, as for a call whose reply never came."""
    reserved_cost: float = 0.0
    """For a run that is still going: what is set aside for work in flight, beside `cost`."""
    elapsed_seconds: float = 0.0


@dataclass(frozen=True)
class Limit:
    """Where one stopper of a policy stands."""

    name: str
    explanation: str
    used: float | None
    """The share used, from 0 to 1, if it has such a thing."""
    only_with: str = ""
    """For a stopper under `all`: the others that must fire too, as in "a and (b or c)"."""
