"""The files in a run_dir: who may write them, and how another process asks the run to stop."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path

from .._errors import ConfigurationError, JournalError
from .._protocol import Stopper, StopperState

HEARTBEAT_SECONDS = 1.0
_MISSED_HEARTBEATS = 3
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}
_LOOK_SECONDS = 0.01
_log = logging.getLogger("gepa_stoppers")


class RunFolder:
    """A run_dir has at most one writer, who holds its lock. The system frees a dead one's lock."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.journal = self.path / "journal.jsonl"
        self.stop_request = self.path / "stop-request"
        self._lock = self.path / "lock"

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """Be the folder's one writer."""
        with contextlib.ExitStack() as stack:
            try:
                self.create()
                if not self._acquire_lock(stack):
                    raise JournalError(
                        f"{self.path} is in use by another run. Stop that, or use another run_dir."
                    )
                self.stop_request.unlink(missing_ok=True)
            except OSError as error:
                raise JournalError(self.cannot_write(error)) from error
            stack.callback(self.stop_request.unlink, missing_ok=True)
            yield

    def create(self) -> None:
        """A journal holds replies, so a new folder is private. One that exists is left as it is."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def cannot_write(self, error: OSError) -> str:
        return (
            f"cannot write {self.journal}: {error.strerror or error}. "
            "What it holds is safe: put that right, and run again to resume."
        )

    def is_running(self) -> bool:
        """This needs no permission to write."""
        import filelock

        try:
            with self._lock.open("rb") as file:
                for _ in range(5):  # Another reader may be holding the lock for this same check.
                    if filelock.lock_descriptor(file.fileno(), blocking=False):
                        filelock.unlock_descriptor(file.fileno())
                        return False
                    time.sleep(_LOOK_SECONDS)
                return True
        except FileNotFoundError:
            return False
        except OSError:  # The lock is unreadable, or this volume cannot test it.
            return self._has_heartbeat()

    def require_journal(self) -> None:
        if not self.journal.is_file():
            raise ConfigurationError(f"{self.path} holds no run: it has no {self.journal.name}")

    def _acquire_lock(self, stack: contextlib.ExitStack) -> bool:
        import filelock  # Slow to import, and many runs have no run_dir.

        # filelock's own fallback is a marker file, which a killed pod would leave there for good.
        lock = filelock.FileLock(self._lock, thread_local=False, fallback_to_soft=False)
        try:
            lock.acquire(timeout=0.5, poll_interval=_LOOK_SECONDS)  # `status` holds it a moment.
        except filelock.Timeout:
            return False
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            _log.warning("%s has no file locks, so never start two runs there at once", self.path)
            self._lock.touch()  # Without it, `is_running` would take the folder for a copy.
            return not self._has_heartbeat()
        stack.callback(lock.release)
        return True

    def _has_heartbeat(self) -> bool:
        """Whether the journal grows. Two machines' clocks need not agree, so no dates are used."""
        tail = self._tail()
        if not tail or tail.splitlines()[-1].startswith(b'{"type":"stop"'):
            return False
        give_up_at = time.monotonic() + _MISSED_HEARTBEATS * HEARTBEAT_SECONDS
        while self._tail() == tail and time.monotonic() < give_up_at:
            time.sleep(HEARTBEAT_SECONDS / 10)
        return self._tail() != tail

    def _tail(self) -> bytes:
        with contextlib.suppress(OSError), self.journal.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - (1 << 16)))
            return file.read()
        return b""


class StopRequest(Stopper):
    """Part of every policy that has a run_dir."""

    live = True
    reentrant = True
    grace = 5.0

    def __init__(self, folder: RunFolder) -> None:
        self._path = str(folder.stop_request)
        self._found = False

    def __call__(self, state: StopperState, /) -> bool:
        self._found = self._found or os.access(self._path, os.F_OK)
        return self._found

    def explain(self, state: StopperState) -> str:
        return "asked to stop from outside the run" if self._found else ""


def request_stop(run_dir: str | os.PathLike[str]) -> bool:
    """Ask the run in `run_dir` to finish. False if none is running there."""
    folder = RunFolder(run_dir)
    folder.require_journal()
    if not folder.is_running():
        return False
    try:
        folder.stop_request.touch()
    except OSError as error:
        raise JournalError(
            f"cannot ask the run in {folder.path} to stop: {error.strerror}. "
            "That takes permission to write in its folder."
        ) from error
    return True
