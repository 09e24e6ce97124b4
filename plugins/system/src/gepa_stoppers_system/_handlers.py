"""Shares each signal's one handler among all the stoppers in the process."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

Listener = Callable[[signal.Signals], None]

_listeners: dict[signal.Signals, tuple[Listener, ...]] = {}
_found: dict[signal.Signals, Any] = {}
_lock = threading.RLock()


def subscribe(number: signal.Signals, listener: Listener) -> bool:
    """False if no handler is in place and this thread cannot install one."""
    with _lock:
        _listeners[number] = (*_listeners.get(number, ()), listener)
        if signal.getsignal(number) is not _dispatch and _in_main_thread():
            _found[number] = signal.signal(number, _dispatch)
        return signal.getsignal(number) is _dispatch


def unsubscribe(number: signal.Signals, listener: Listener) -> None:
    with _lock:
        _listeners[number] = tuple(each for each in _listeners[number] if each != listener)
        if not _listeners[number] and _in_main_thread():
            _restore(number)


def _dispatch(raw: int, _frame: FrameType | None) -> None:
    number = signal.Signals(raw)
    if listeners := _listeners.get(number):
        for listener in listeners:
            listener(number)
    else:  # The last run ended in a thread that could not put the old handler back.
        _restore(number)
        signal.raise_signal(number)


def _restore(number: signal.Signals) -> None:
    if signal.getsignal(number) is _dispatch:  # Or else the program has since set its own.
        found = _found.pop(number)
        signal.signal(number, signal.SIG_DFL if found is None else found)


def _leave_to_the_parent() -> None:
    """A forked child must still die of `terminate()`. Ctrl+C reaches it too, and gives it grace."""
    for number in _found.keys() - {signal.SIGINT}:
        _listeners[number] = ()
        _restore(number)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
