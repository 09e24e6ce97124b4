"""One run of a host framework under the supervisor."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Generic, TypeVar

from gepa_stoppers import (
    AsyncRun,
    ConfigurationError,
    Metering,
    Need,
    Result,
    Stopped,
    StopReason,
    SyncRun,
)

SPEND: frozenset[Need] = frozenset({"tokens", "cost"})

_TRY_THE_METER = " Inside `with gepa_stoppers_meter.meter():`, calls over HTTP are counted for it."

RunT = TypeVar("RunT", bound=SyncRun | AsyncRun)


class Session(Generic[RunT]):
    """Nothing of the supervisor's is raised through the host, which would lose its result, or
    swallow the error. The host is told to stop in its own way, and the error waits for the end.
    """

    run: RunT

    def __init__(self) -> None:
        self.metered = Metering.is_active()
        self.halted = False
        """Whether the host has been told to stop."""
        self._held: BaseException | None = None
        self._abandoned_a_call = False
        self._charged_a_call = False

    @property
    def reason(self) -> str:
        if isinstance(self._held, Exception):
            return "an error"
        if not self.run.poll():
            return "an enclosing run"
        # A run that is stopping, though no stopper has fired, has one that raised.
        return "; ".join(map(str, self.run.stopped_by)) or "an error"

    @property
    def stop_message(self) -> str:
        return f"Stopped by {self.reason}"

    @contextmanager
    def holding(self, errors: type[Exception] | tuple[()] = Exception) -> Iterator[None]:
        """Keep a stop, or one of `errors`, until the host has returned."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, (Stopped, errors)):
                raise
            self.halted = True
            if not isinstance(self._held, Exception):
                self._held = error

    def charge(self, model: str, tokens: int | None, cost: float | None, hint: str) -> None:
        """Count a call that no meter saw. None is unknown, which a limit on it cannot accept.

        `hint` says how to give the model a price.
        """
        self._charged_a_call = True
        # NaN makes the total unknown, here and in every enclosing run.
        self.run.report(tokens=tokens, cost=math.nan if cost is None else cost)
        with self.holding():
            if tokens is None and self.run.needs & SPEND:
                fix = "" if self.metered else _TRY_THE_METER
                raise ConfigurationError(
                    f"spending is limited, but {model} reported no usage.{fix}"
                )
            if cost is None and "cost" in self.run.needs:
                raise ConfigurationError(f"cost is limited, but {model} has no known price. {hint}")

    def abandoned(self) -> None:
        """A model call did not return. Unless a meter has charged it, the cost is not known."""
        self._abandoned_a_call = self._charged_a_call or not self.metered

    def conclude(self) -> None:
        """Call inside the supervisor's block, once the host has returned."""
        if self._held is not None:
            raise self._held
        if not self.halted:
            self.run.finish(StopReason.COMPLETED, f"the {self.run.kind} ended by itself")

    def summarize(self, result: Result) -> Result:
        return replace(result, cost=None) if self._abandoned_a_call else result
