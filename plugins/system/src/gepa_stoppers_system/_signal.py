from __future__ import annotations

import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Self

import anyio
from pydantic import BeforeValidator, Field

from gepa_stoppers import Grace, Stopper, StopperState, validated

from . import _handlers

_DEFAULT = (signal.SIGINT, signal.SIGTERM)
_ECHO_SECONDS = 0.1
"""One signal may arrive twice: sent to the process group, and from a parent that passes it on."""
_NUDGE_SECONDS = 0.25


def _catchable(value: object) -> signal.Signals:
    name = value.upper().removeprefix("SIG") if isinstance(value, str) else None
    for number in signal.Signals:
        if number.name == f"SIG{name}" or (number == value and not isinstance(value, bool)):
            if number.name in ("SIGKILL", "SIGSTOP"):
                raise ValueError(f"{number.name} cannot be caught")
            return number
    raise ValueError('should be a signal, such as "SIGTERM"')


def _signals(value: object) -> object:
    if value is None:
        return _DEFAULT
    listed = value if isinstance(value, list | tuple | set | frozenset) else [value]
    if not listed:
        raise ValueError("should name at least one signal")
    return tuple(dict.fromkeys(map(_catchable, listed)))


class SignalStopper(Stopper):
    """Stop on Ctrl+C or SIGTERM. A second signal cancels the work in flight at once.

    A third goes to the handler that was there before, so a loop that never asks can be ended too.
    As a `with` or `async with` block, it listens for the whole block and remembers a signal.
    """

    live = True
    needs_polling = False
    interrupts = True
    reentrant = True

    @validated
    def __init__(
        self,
        signals: Annotated[
            Sequence[signal.Signals | str] | None,
            BeforeValidator(_signals),
            Field(description="Names or numbers. By default, SIGINT and SIGTERM."),
        ] = None,
        *,
        grace: Grace = 5.0,
    ) -> None:
        self.signals = tuple(map(_catchable, signals or _DEFAULT))
        self.grace = self._first_grace = grace
        self._received: signal.Signals | None = None
        self._count = 0
        self._echoes_until: dict[signal.Signals, float] = {}
        self._users = 0
        self._wakers: list[Callable[[], None]] = []
        self._lock = threading.RLock()

    def setup(self) -> None:
        with self._lock:
            if self._users == 0:
                self._forget()
                if not all([_handlers.subscribe(each, self._receive) for each in self.signals]):  # noqa: C419
                    warnings.warn(
                        "the signal stopper cannot install its handlers outside the main thread. "
                        "Enter `with SignalStopper() as stopper` there, and use that stopper.",
                        RuntimeWarning,
                        stacklevel=2,
                    )
            self._users += 1

    def cleanup(self) -> None:
        with self._lock:
            if self._users == 1:
                for number in self.signals:
                    _handlers.unsubscribe(number, self._receive)
                self._forget()
            self._users = max(0, self._users - 1)

    def __call__(self, state: StopperState) -> bool:
        return self._received is not None

    def explain(self, state: StopperState) -> str:
        if self._received is not None:
            return f"received {self._received.name}"
        return f"listening for {', '.join(number.name for number in self.signals)}"

    async def watch(self, wake: Callable[[], None]) -> None:
        self._wakers.append(wake)
        try:
            wake()  # A signal may have come already.
            # Python runs handlers in the main thread, and a signal that reaches another thread does
            # not wake it. So an event loop in that thread must not sleep for long.
            while threading.current_thread() is threading.main_thread():  # noqa: ASYNC110
                await anyio.sleep(_NUDGE_SECONDS)
            await anyio.sleep_forever()
        finally:
            self._wakers.remove(wake)

    def __enter__(self) -> Self:
        self.setup()
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.cleanup()

    def _receive(self, number: signal.Signals) -> bool:
        if (now := time.monotonic()) < self._echoes_until.get(number, -math.inf):
            return True
        self._echoes_until[number] = now + _ECHO_SECONDS
        self._count += 1
        if self._received is not None:
            self.grace = 0.0
        self._received = self._received or number
        for wake in self._wakers.copy():
            wake()
        return self._count <= 2

    def _forget(self) -> None:
        self._received, self.grace = None, self._first_grace
        self._count, self._echoes_until = 0, {}
