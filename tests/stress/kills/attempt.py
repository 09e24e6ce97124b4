"""One attempt at a run, in a forked process that is killed at a random moment."""

import multiprocessing
import random
import signal
import tempfile
import time

from .loop import Loop

_HANG_SECONDS = 60

# A fork has the parent's imports, which would otherwise take most of each attempt's time.
_processes = multiprocessing.get_context("fork")


def is_killed(loop: Loop, rng: random.Random, early_share: float, idle_attempts: int) -> bool:
    """Make an attempt. False if it ended before the kill came."""
    early, fraction, jitter = rng.random() < early_share, rng.random(), rng.random()
    # Reusing results grows the journal too, so a run that gets nowhere is given more room.
    due = _size(loop) + fraction * loop.stride * (1 + idle_attempts / 2)
    victim = _processes.Process(target=_attempt, args=[loop])
    victim.start()
    try:
        if early:
            time.sleep(fraction * loop.start_seconds)
        else:
            deadline = time.monotonic() + _HANG_SECONDS
            while victim.is_alive() and _size(loop) <= due:
                assert time.monotonic() < deadline, "an attempt hung"
                time.sleep(loop.jitter_seconds / 2)
            time.sleep(jitter * loop.jitter_seconds)
    finally:
        victim.kill()
        victim.join()
    assert victim.exitcode in (0, -signal.SIGKILL), f"an attempt exited with {victim.exitcode}"
    return victim.exitcode != 0


def _attempt(loop: Loop) -> None:
    tempfile.tempdir = str(loop.folder)  # A process that is killed leaves its files behind.
    loop.attempt()


def _size(loop: Loop) -> int:
    return loop.journal.stat().st_size if loop.journal.exists() else 0
