"""The files in a run_dir, and who may write them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import ConfigurationError
from .._protocol import Stopper, StopperState

if TYPE_CHECKING:
    from filelock import BaseFileLock

_LOOK_SECONDS = 0.005


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.journal = self.path / "journal.jsonl"
        self.stop_request = self.path / "stop-request"
        self._lock = self.path / "lock"

    def lock(self, *, patience: float) -> BaseFileLock | None:
        """The held lock, or None if a run has it. The system releases it if its holder dies."""
        import filelock  # Slow to import, and many runs have no run_dir.

        lock = filelock.FileLock(self._lock, thread_local=False)
        try:
            lock.acquire(timeout=patience, poll_interval=0.01)
        except filelock.Timeout:
            return None
        return lock

    def is_running(self) -> bool:
        try:
            # Some patience, since another reader may be holding the lock for this same check.
            lock = self.lock(patience=0.05)
        except OSError:  # A read-only copy.
            return False
        if lock is not None:
            lock.release()
        return lock is None

    def require_journal(self) -> None:
        if not self.journal.is_file():
            raise ConfigurationError(f"{self.path} holds no run: it has no {self.journal.name}")


class StopRequest(Stopper):
    """Part of every policy that has a run_dir."""

    live = True
    reentrant = True
    grace = 5.0

    def __init__(self, folder: RunFolder) -> None:
        self._path = folder.stop_request
        self._found = False
        self._next_look = 0.0

    def __call__(self, state: StopperState, /) -> bool:
        if not self._found and state.elapsed_seconds >= self._next_look:
            self._found = os.access(self._path, os.F_OK)
            self._next_look = state.elapsed_seconds + _LOOK_SECONDS
        return self._found

    def explain(self, state: StopperState) -> str:
        return "asked to stop from outside the run" if self._found else ""


def request_stop(run_dir: str | os.PathLike[str]) -> bool:
    """Ask the run in `run_dir` to finish. False if none is running there."""
    folder = RunFolder(run_dir)
    folder.require_journal()
    if not folder.is_running():
        return False
    folder.stop_request.touch()
    return True
