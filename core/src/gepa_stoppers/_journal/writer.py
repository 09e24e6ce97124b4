"""Appends facts to a journal, as its only writer."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import BinaryIO

from .._errors import JournalError
from . import lines
from .folder import RunFolder
from .lines import Fact


class Journal:
    def __init__(self, folder: RunFolder, file: BinaryIO, crc: int) -> None:
        self.folder = folder
        self._file = file
        self._crc = crc
        self._lock = threading.Lock()
        self._failure: OSError | None = None

    def append(self, fact: Fact) -> None:
        """Hand one line to the operating system, so that it outlives this process."""
        self.append_json(lines.to_json(fact))

    def append_json(self, fact: bytes) -> None:
        """For the commonest facts, which a template writes faster than the encoder does."""
        with self._lock:
            # After a failure the file may end in a torn line, which has to stay the last one.
            if self._failure is None and not self._file.closed:
                line, self._crc = lines.encode(fact, self._crc)
                try:
                    while (written := self._file.write(line)) < len(line):
                        line = line[written:]
                    return
                except OSError as error:
                    self._failure = error
        self._raise_failure()

    def sync(self) -> None:
        """Wait until the lines are on the disk, so that they outlive this machine."""
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            self._failure = error
        self._raise_failure()

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise _cannot_write(self.folder, self._failure) from self._failure


@contextlib.contextmanager
def open_journal(
    folder: RunFolder, header: Fact, apply: Callable[[Fact], None]
) -> Iterator[Journal]:
    """Take the folder, and pass what its journal holds to `apply`, which may refuse it."""
    with contextlib.ExitStack() as stack:
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            lock = folder.lock(patience=0.5)  # `status` holds it for a moment.
            if lock is None:
                raise JournalError(
                    f"{folder.path} is in use by another run. Stop that, or use another run_dir."
                )
            stack.callback(lock.release)
            stack.callback(folder.stop_request.unlink, missing_ok=True)
            folder.stop_request.unlink(missing_ok=True)
            end = lines.read(folder.journal, apply) if folder.journal.exists() else lines.Position()
            file = stack.enter_context(folder.journal.open("ab", buffering=0))
            file.truncate(end.offset)
        except OSError as error:
            raise _cannot_write(folder, error) from error
        journal = Journal(folder, file, end.crc)
        stack.callback(journal.close)
        if end.offset == 0:
            journal.append(
                {"type": "header", "format": lines.FORMAT, "version": lines.VERSION, **header}
            )
        yield journal


def _cannot_write(folder: RunFolder, error: OSError) -> JournalError:
    return JournalError(
        f"cannot write {folder.journal}: {error.strerror or error}. "
        "What it holds is safe: put that right, and run again to resume."
    )
