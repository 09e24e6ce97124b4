"""Keeps a signal that comes as a run ends from costing its summary or its exit status."""

from __future__ import annotations

import atexit
import signal
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from gepa_stoppers_system import SignalStopper

from ._shutdown import PATIENCE_SECONDS, stop_waiting_for_threads

_listeners: list[SignalStopper] = []
_absorbed: set[signal.Signals] = set()


class SignalHold:
    """An observer that listens from the run's start until the command has said how it ended.

    The policy's stopper puts the old handlers back as the run ends. This one decides nothing, but
    keeps its rule in force: only a third signal reaches those handlers.
    """

    def __init__(self, signals: Collection[signal.Signals]) -> None:
        self._signals = list(signals)

    async def on_run_start(self) -> None:
        if self._signals:
            _listeners.append(listener := SignalStopper(self._signals))
            listener.setup()


@contextmanager
def keeping_the_status() -> Iterator[None]:
    """Around a command. After one that had a run, a signal may hurry the exit, but not replace it.

    In a cluster, SIGTERM follows the stop closely, and people press Ctrl+C more than once.
    """
    atexit.register(_ignore)  # Before the task is imported, so that it follows the task's handlers.
    try:
        yield
    finally:
        while _listeners:
            listener = _listeners.pop()
            _absorbed.update(signals := {signal.SIGINT, *listener.signals})
            for number in signals:
                signal.signal(number, partial(_hurry, time.monotonic()))
            listener.cleanup()


def _hurry(ended_at: float, number: int, _: object) -> None:
    stop_waiting_for_threads()
    if number == signal.SIGINT and time.monotonic() > ended_at + PATIENCE_SECONDS:
        raise KeyboardInterrupt  # An exit handler may hang.


def _ignore() -> None:
    """Python drops its handlers some time before the process ends."""
    for number in _absorbed:
        signal.signal(number, signal.SIG_IGN)
