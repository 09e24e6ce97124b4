"""Runs a coroutine from synchronous code, turning Ctrl+C into a clean cancellation."""

from __future__ import annotations

import asyncio
import math
import signal
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from ._concurrency.runner import complete, on_new_loop
from ._concurrency.threads import context_for_threads, daemon_threads
from ._run.context import refuse_to_block_a_run
from ._run.ending import ctrl_c

T = TypeVar("T")
_ECHO_SECONDS = 0.1
"""One Ctrl+C may arrive twice: from the terminal, and from a parent that passes it on."""


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end on asyncio, also inside a notebook's running loop.

    Ctrl+C cancels it, which `evolve` turns into a KEYBOARD_INTERRUPT result. A second one raises.
    """
    try:
        refuse_to_block_a_run("run_sync")
    except BaseException:
        coroutine.close()
        raise
    pressed, pressed_at = threading.Event(), math.inf
    context = context_for_threads()
    context.run(ctrl_c.set, pressed)
    task = on_new_loop(coroutine, context)

    def interrupt(*_: object) -> None:
        nonlocal pressed_at
        if task.done() or time.monotonic() > pressed_at + _ECHO_SECONDS:
            raise KeyboardInterrupt
        if not pressed.is_set():
            pressed_at = time.monotonic()
            pressed.set()
            task.get_loop().call_soon_threadsafe(task.cancel)

    try:
        with _on_ctrl_c(interrupt):
            if asyncio._get_running_loop() is None:
                return complete(task)
            future: Future[T] = daemon_threads.submit(complete, task)
            while not future.done():
                try:
                    wait([future], timeout=0.1)
                except KeyboardInterrupt:  # From a handler of the program's own.
                    interrupt()
            return future.result()
    except asyncio.CancelledError:
        if pressed.is_set():
            raise KeyboardInterrupt from None
        raise


@contextmanager
def _on_ctrl_c(handler: Any) -> Iterator[None]:
    """Stand in for Python's own handler, but never for one that the program installed."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is handler:
            signal.signal(signal.SIGINT, signal.default_int_handler)
