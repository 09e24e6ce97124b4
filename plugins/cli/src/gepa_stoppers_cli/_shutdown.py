"""Keeps a call that a stop abandoned from holding the process open."""

from __future__ import annotations

import atexit
import logging
import multiprocessing
import os
import sys
import threading

from ._terminal import note

PATIENCE_SECONDS = 2.0

_impatient, _exiting, _threads_ended = threading.Event(), threading.Event(), threading.Event()
_status: int | None = None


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
