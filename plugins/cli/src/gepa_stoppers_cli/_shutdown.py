"""Makes the process end promptly, with its summary and its own exit status.

Two things could prevent that: a signal that comes as the run ends, and a thread that a stop
abandoned, for which Python would wait.
"""

from __future__ import annotations

import atexit
import logging
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from gepa_stoppers import Result, Run, StopReason
from gepa_stoppers_system import SignalStopper

from ._terminal import note

_WAIT_SECONDS = 2.0
"""How long threads and exit handlers get to end by themselves."""

_listeners: list[SignalStopper] = []
_held_signals: set[signal.Signals] = set()
_may_force_exit = threading.Event()
_exiting = threading.Event()
_threads_ended = threading.Event()
_status: int | None = None


def treat_sigterm_as_ctrl_c() -> None:
    """So that it interrupts a slow import, before the signal stopper has taken over."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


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
def absorbing_late_signals() -> Iterator[None]:
    """Around a command. After one that had a run, a signal may hurry the exit, but not replace it.

    In a cluster, SIGTERM follows the stop closely, and people press Ctrl+C more than once.
    """
    # Exit handlers run in reverse order, so this one comes after any that the task registers.
    atexit.register(_ignore_held_signals)
    try:
        yield
    finally:
        while _listeners:
            listener = _listeners.pop()
            _held_signals.update(signals := {signal.SIGINT, *listener.signals})
            for number in signals:
                signal.signal(number, partial(_on_late_signal, time.monotonic()))
            listener.cleanup()


def _on_late_signal(ended_at: float, number: int, _: object) -> None:
    stop_waiting_for_threads()
    if number == signal.SIGINT and time.monotonic() > ended_at + _WAIT_SECONDS:
        raise KeyboardInterrupt  # An exit handler may hang.


def _ignore_held_signals() -> None:
    """Python drops its handlers shortly before it ends, when a signal would replace the status."""
    for number in _held_signals:
        signal.signal(number, signal.SIG_IGN)


class ExitGuard:
    """Keeps the exit from waiting for a call that the run abandoned."""

    async def on_run_start(self, run: Run) -> None:
        self._stoppers = run.policy.leaves

    async def on_run_end(self, result: Result) -> None:
        fired = {cause.name for cause in result.stopped_by}
        graces = [leaf.grace for leaf in self._stoppers if leaf.name in fired]
        failed = result.stop_reason is StopReason.ERROR
        if failed or result.interrupted or any(map(math.isfinite, graces)):
            stop_waiting_for_threads()  # Only such an ending can have abandoned a call.


def stop_waiting_for_threads() -> None:
    """Python waits at exit for every job in a thread or process pool, even one that hangs."""
    _may_force_exit.set()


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
    _may_force_exit.wait()
    if _threads_ended.wait(_WAIT_SECONDS):
        return
    note("Exiting without the task's threads, which are still running.")
    for child in multiprocessing.active_children():
        child.kill()
    logging.shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(_status or 0)
