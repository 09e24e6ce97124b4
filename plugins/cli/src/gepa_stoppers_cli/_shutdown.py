"""Makes the process end promptly, with its summary and its own exit status.

Two things could prevent that: a signal that comes as the run ends, and a thread that a stop
abandoned, for which Python would wait.
"""

from __future__ import annotations

import atexit
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from gepa_stoppers_system import SignalStopper

from ._terminal import note

_listeners: list[SignalStopper] = []
_absorbed: set[signal.Signals] = set()

PATIENCE_SECONDS = 2.0

_impatient, _exiting, _threads_ended = threading.Event(), threading.Event(), threading.Event()
_status: int | None = None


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


def stop_waiting_for_threads() -> None:
    """Python waits at exit for every job in a thread or process pool, even one that hangs."""
    _impatient.set()


def watch_exit(status: int) -> None:
    """If threads hold up the exit after `stop_waiting_for_threads`, force it, with this status."""
    global _status  # noqa: PLW0603
    if _status is None:
        # The only hook that runs before Python waits for threads. None can be started there.
        threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]
        atexit.register(_threads_ended.set)
        threading.Thread(target=_force_exit, daemon=True).start()
    _status = status


def _force_exit() -> None:
    _exiting.wait()
    _impatient.wait()
    if _threads_ended.wait(PATIENCE_SECONDS):
        return
    note("Exiting without the task's threads, which are still running.")
    for child in multiprocessing.active_children():
        child.kill()
    logging.shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(_status or 0)
