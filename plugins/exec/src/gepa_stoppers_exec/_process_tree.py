"""Finds and ends a command's processes.

Run as a script, it is the watchdog that does so if `exec` itself is killed. It then starts
without its package, so it imports nothing of that.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterable

import psutil

MARKER = "GEPA_STOPPERS_EXEC_ID"
KILL_AFTER_SECONDS = 2.0


class ProcessTree:
    """A command's descendants, and any that have left its tree but still have its `MARKER`."""

    def __init__(self, marker: str, *known: psutil.Process) -> None:
        self._known = set(known)
        self._marker = marker
        self._asked: set[psutil.Process] = set()
        self._callers: set[psutil.Process] = set()
        self._paused: set[psutil.Process] = set()

    def pause_parents_of_callers(self, port: int) -> None:
        """A script then cannot go on to its next line when a caller of this port has exited."""
        members = self._find()
        parents: set[psutil.Process] = set()
        for process in members:
            with contextlib.suppress(psutil.Error):
                if any(it.raddr and it.raddr.port == port for it in process.net_connections("tcp")):
                    self._callers.add(process)
                    parents.update(process.parents())
        self._paused = (parents & members) - self._callers
        for process in self._paused:
            with contextlib.suppress(psutil.Error):
                process.suspend()

    def has_callers(self) -> bool:
        """Whether any that `pause_parents_of_callers` found is still running."""
        return bool(_alive(self._callers))

    def terminate(self) -> None:
        """Send SIGTERM to each that has not had it."""
        for process in self._find() - self._asked:
            self._asked.add(process)
            with contextlib.suppress(psutil.Error):
                process.terminate()
        while self._paused:
            with contextlib.suppress(psutil.Error):
                self._paused.pop().resume()

    def end(self) -> None:
        """Blocks until all have gone, and kills those that take too long."""
        self.terminate()
        deadline = time.monotonic() + KILL_AFTER_SECONDS
        while time.monotonic() < deadline and _alive(self._known):
            time.sleep(0.01)
        # One may have started another meanwhile. One that we may not signal is given up on.
        while (left := self._find()) and time.monotonic() < deadline + KILL_AFTER_SECONDS:
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.01)

    def _find(self) -> set[psutil.Process]:
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(MARKER) == self._marker:
                    self._known.add(process)
        for process in _alive(self._known):
            with contextlib.suppress(psutil.Error):
                self._known.update(process.children(recursive=True))
        return _alive(self._known)


def _alive(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    """psutil tells a process from a later one that has been given its id."""
    alive = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.add(process)
    return alive


def _watch() -> None:
    """`exec` writes the marker and then the command's id. The input ends only if it died."""
    if not (marker := sys.stdin.readline().strip()):
        return
    tree = ProcessTree(marker)
    with contextlib.suppress(ValueError, psutil.Error):  # It has died already, or the command has.
        tree = ProcessTree(marker, psutil.Process(int(sys.stdin.readline())))
    sys.stdin.read()
    tree.end()


if __name__ == "__main__":
    _watch()
