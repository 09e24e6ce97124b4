"""One run of a host framework under the supervisor."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from gepa_stoppers import AsyncRun, Stopped, StopReason, SyncRun

RunT = TypeVar("RunT", bound=SyncRun | AsyncRun)


class Session(Generic[RunT]):
    """Nothing of the supervisor's is raised through the host, which would lose its result, or
    swallow the error. The host is told to stop in its own way, and the error waits for the end.
    """

    run: RunT

    def __init__(self) -> None:
        self.halted = False
        """Whether the host has been told to stop."""
        self._held: BaseException | None = None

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

    def conclude(self) -> None:
        """Call inside the supervisor's block, once the host has returned."""
        if self._held is not None:
            raise self._held
        if not self.halted:
            self.run.finish(StopReason.COMPLETED, f"the {self.run.kind} ended by itself")
