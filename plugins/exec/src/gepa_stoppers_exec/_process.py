"""The command as a process, which shares this one's terminal and does not outlive it."""

from __future__ import annotations

import contextlib
import math
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import anyio
import psutil

from gepa_stoppers import ConfigurationError

from . import _process_tree
from ._terminal import Terminal, is_in_the_foreground

_DESCRIPTORS = 10_240
_EXIT_SECONDS = 2.0
"""Enough for an agent that waits a second before it retries a broken stream."""
_CTRL_C_SECONDS = 10.0
"""A command that fails this soon after Ctrl+C is taken to have been ended by it."""


class Command:
    """On leaving it as a block, its processes are ended, unless it exited by itself."""

    def __init__(self, words: Sequence[str]) -> None:
        if not words:
            raise ConfigurationError("give a command, as in: gepa-stoppers exec -- python agent.py")
        if shutil.which(words[0]) is None:
            problem = "is not executable" if os.path.exists(words[0]) else "was not found"
            raise ConfigurationError(f"the command {words[0]!r} {problem}")
        self.words = words
        self._process: subprocess.Popen[bytes] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._terminal = Terminal()
        self._ended_by_us = False
        self._ctrl_c_at = -math.inf

    def __enter__(self) -> Command:
        return self

    def __exit__(self, *_: object) -> None:
        if self._ended_by_us:
            self._tree.end()
            self._terminal.restore()
        if self._watchdog is not None:
            with self._watchdog:
                self._watchdog.kill()

    def start(self, environment: Mapping[str, str]) -> None:
        marked = {**environment, _process_tree.MARKER: (marker := secrets.token_hex(16))}
        # It comes first, so that there is no moment at which a kill would leave the command behind.
        self._watchdog = subprocess.Popen(
            [sys.executable, "-P", _process_tree.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={
                name: value for name, value in environment.items() if name != _process_tree.MARKER
            },
            start_new_session=True,
            bufsize=0,
        )
        assert self._watchdog.stdin is not None
        self._watchdog.stdin.write(f"{marker}\n".encode())
        try:
            # Descriptors that our own caller left open, as for `<(...)`, are the command's.
            self._process = subprocess.Popen(self.words, env=marked, close_fds=False)
        except OSError as error:
            raise ConfigurationError(f"cannot run {self.words[0]!r}: {error.strerror}") from None
        _allow_many_connections()  # Only now, so that the command has the limit that it was given.
        self._tree = _process_tree.ProcessTree(marker, psutil.Process(self._process.pid))
        with contextlib.suppress(BrokenPipeError):
            self._watchdog.stdin.write(f"{self._process.pid}\n".encode())

    def wait(self) -> int:
        """Blocks. Gives the status as a shell would: 128 more than the signal that killed it."""
        assert self._process is not None
        status = self._process.wait()
        return 128 - status if status < 0 else status

    async def let_callers_exit(self, port: int, tell: Callable[[], None]) -> None:
        """Give the callers of this port a moment to act on the errors that `tell` sends them."""
        self._tree.pause_parents_of_callers(port)
        with anyio.move_on_after(_EXIT_SECONDS, shield=True):
            while self._tree.has_callers():
                tell()  # Again each time, since some try another request first.
                await anyio.sleep(0.01)

    def terminate(self) -> None:
        if self._process is not None:
            self._ended_by_us = True
            self._tree.terminate()

    def was_interrupted(self, status: int) -> bool:
        recently = time.monotonic() - self._ctrl_c_at < _CTRL_C_SECONDS
        return status == 128 + signal.SIGINT or (status != 0 and recently)

    @contextlib.contextmanager
    def sharing_the_terminal(self) -> Iterator[list[signal.Signals]]:
        """Gives the signals that should stop the run.

        A terminal sends Ctrl+C to the command too, and an interactive one may carry on after it.
        """

        def on_ctrl_c(*_: object) -> None:
            self._ctrl_c_at = time.monotonic()

        # A signal that is ignored, as under `nohup`, stays so.
        names = [each for each in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, each)]
        heeded = [signal.Signals[name] for name in names]
        heeded = [each for each in heeded if signal.getsignal(each) != signal.SIG_IGN]
        if not (is_in_the_foreground() and signal.SIGINT in heeded):
            yield heeded
            return
        before = signal.signal(signal.SIGINT, on_ctrl_c)
        try:
            yield [each for each in heeded if each != signal.SIGINT]
        finally:
            signal.signal(signal.SIGINT, before)


def descriptors_allowed() -> int:
    return os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else _DESCRIPTORS


def _allow_many_connections() -> None:
    """Each open stream takes two descriptors, and the usual limit is 1,024 or less."""
    with contextlib.suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
