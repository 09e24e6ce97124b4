from __future__ import annotations

import contextlib
import time
from datetime import datetime
from typing import Annotated

from pydantic import BeforeValidator, Field

from gepa_stoppers import Duration, Grace, Remaining, Stopper, StopperState, validated


class TimeoutStopper(Stopper):
    """Stop after this much active time. A resumed run carries on the same clock."""

    live = True
    needs_polling = False
    reentrant = True
    replayable = True

    @validated
    def __init__(
        self,
        timeout_seconds: Annotated[
            Duration, Field(alias="seconds", description='Seconds, or text such as "1h30m".')
        ],
        *,
        grace: Grace = 0.0,
    ) -> None:
        self.timeout_seconds = timeout_seconds
        self.grace = grace

    def __call__(self, state: StopperState) -> bool:
        return state.elapsed_seconds >= self.timeout_seconds

    def explain(self, state: StopperState) -> str:
        return f"{_spoken(state.elapsed_seconds)} of {_spoken(self.timeout_seconds)} used"

    def used(self, state: StopperState) -> float:
        return min(1.0, state.elapsed_seconds / self.timeout_seconds)

    def remaining(self, state: StopperState) -> Remaining:
        return Remaining(seconds=max(0.0, self.timeout_seconds - state.elapsed_seconds))


def _date_and_time(value: object) -> object:
    # Left to pydantic, 3600 would mean an hour into 1970, and a bare date its first second.
    if isinstance(value, str) and ":" in value:
        with contextlib.suppress(ValueError):
            value = datetime.fromisoformat(value)
    if not isinstance(value, datetime):
        raise ValueError('should be a date and a time, such as "2030-01-31T18:00:00+01:00"')
    return value.astimezone() if value.tzinfo is None else value


class DeadlineStopper(Stopper):
    """Stop at a time on the clock."""

    live = True
    needs_polling = False
    reentrant = True

    @validated
    def __init__(
        self,
        at: Annotated[
            datetime,
            BeforeValidator(_date_and_time),
            Field(description="An ISO 8601 date and time. With no offset, it is local time."),
        ],
        *,
        grace: Grace = 0.0,
    ) -> None:
        self.at = at
        self.grace = grace

    def __call__(self, state: StopperState) -> bool:
        return self._seconds_left() == 0

    def explain(self, state: StopperState) -> str:
        at, left = self.at.isoformat(" ", "seconds"), self._seconds_left()
        return f"{_spoken(left)} until {at}" if left else f"{at} has passed"

    def used(self, state: StopperState) -> float:
        left = self._seconds_left()
        return state.elapsed_seconds / (state.elapsed_seconds + left) if left else 1.0

    def remaining(self, state: StopperState) -> Remaining:
        return Remaining(seconds=self._seconds_left())

    def _seconds_left(self) -> float:
        return max(0.0, self.at.timestamp() - time.time())


def _spoken(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 2 if seconds < 1 else 1):g}s"
    minutes, second = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), second), "hms", strict=True)
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount)
