"""Shares each signal's one handler among all the stoppers in the process."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

Listener = Callable[[signal.Signals], bool]
"""Answers False if it has no more use for the signal."""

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


def _dispatch(raw: int, frame: FrameType | None) -> None:
    number = signal.Signals(raw)
    if listeners := _listeners.get(number):
        # One run that will not end is enough, or a stream of new runs could shield it for ever.
        if False in [listener(number) for listener in listeners]:
            _pass_on(number, frame)
    else:  # The last run ended in a thread that could not put the old handler back.
        _restore(number)
        signal.raise_signal(number)


def _pass_on(number: signal.Signals, frame: FrameType | None) -> None:
    """Do what the signal would have done with no stopper, and listen on if the process lives."""
    found = _found.get(number)
    if callable(found):
        found(number, frame)
    elif found is not signal.SIG_IGN:
        current = signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, current)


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
