"""Appends facts to a journal, as its only writer."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import sys
import threading
from io import FileIO

from .._errors import JournalError
from . import lines
from .folder import RunFolder
from .lines import Fact, Position

_log = logging.getLogger("gepa_stoppers")


class Journal:
    """Every line but the last is whole, and comes from the one process that opened the file.

    After a failed write the last line may be torn, so nothing more is written.
    """

    def __init__(self, folder: RunFolder, header: Fact, end: Position) -> None:
        """Carry on from `end`, in a folder that has been taken."""
        self.folder = folder
        try:
            self._file = FileIO(folder.journal, "a+")
            self._file.truncate(end.offset)
        except OSError as error:
            raise JournalError(folder.cannot_write(error)) from error
        self._size, self._crc = end
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._failure: str | None = None
        if end.offset == 0:
            self.append(lines.header(header))

    def append(self, fact: Fact) -> int:
        """Hand one line to the system, so that it outlives this process. Gives its offset."""
        if os.getpid() != self._pid:
            raise JournalError(f"a forked process cannot write its parent's {self.folder.journal}")
        with self._lock:
            offset = self._size
            if self._failure is None and not self._file.closed:
                line, self._crc = lines.encode(fact, self._crc)
                self._size += len(line)
                try:
                    while (written := self._file.write(line)) < len(line):
                        line = line[written:]
                except OSError as error:
                    self._failure = self.folder.cannot_write(error)
        if self._failure is not None:
            raise JournalError(self._failure)
        return offset

    def read_at(self, offset: int) -> Fact:
        """Lets large values stay on disk until they are wanted."""
        with self._lock:
            if self._file.closed:
                raise JournalError(f"the run in {self.folder.path} has ended")
            try:
                with open(self._file.fileno(), "rb", closefd=False) as reader:
                    return lines.read_at(reader, offset)
            except (OSError, ValueError) as error:
                raise JournalError(f"cannot read {self.folder.journal} back: {error}") from error

    def sync(self) -> None:
        """Wait until the lines are on the disk, so that they outlive this machine."""
        try:
            _flush_to_disk(self._file.fileno())
            if self._is_deleted():
                raise JournalError(
                    f"{self.folder.journal} was deleted or moved while its run was going. "
                    "The run puts it back as it ends, so run again to resume."
                )
        except OSError as error:
            self._failure = self.folder.cannot_write(error)
        if self._failure is not None:
            raise JournalError(self._failure)

    def close(self) -> None:
        if os.getpid() == self._pid:
            with self._lock, self._file:
                if self._is_deleted():
                    self._put_back()

    def _is_deleted(self) -> bool:
        return os.fstat(self._file.fileno()).st_nlink == 0 or not self.folder.journal.exists()

    def _put_back(self) -> None:
        """A deleted file can still be read for as long as it is open."""
        path = self.folder.journal
        if path.exists():
            path = path.with_stem(f"journal-of-{self._pid}")
            _log.warning("Another run has taken the folder, so this one's journal is in %s", path)
        try:
            self.folder.create()
            self._file.seek(0)
            with path.open("xb") as copy:
                shutil.copyfileobj(self._file, copy)
        except OSError as error:
            _log.error("The journal is lost, since %s cannot be written: %s", path, error.strerror)


def _flush_to_disk(descriptor: int) -> None:
    if sys.platform == "darwin":  # There `fsync` leaves the data in the drive's own cache.
        import fcntl

        with contextlib.suppress(OSError):  # Not every file system has this.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    os.fsync(descriptor)
