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

from ._supervisor.context import refuse_to_block_a_run
from ._supervisor.ending import ctrl_c
from ._threads import context_for_threads, daemon_threads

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
    loop = asyncio.new_event_loop()
    loop.set_default_executor(daemon_threads)  # A hung `asyncio.to_thread` must not hold us up.
    task = loop.create_task(coroutine, context=context)

    def interrupt(*_: object) -> None:
        nonlocal pressed_at
        if task.done() or time.monotonic() > pressed_at + _ECHO_SECONDS:
            raise KeyboardInterrupt
        if not pressed.is_set():
            pressed_at = time.monotonic()
            pressed.set()
            loop.call_soon_threadsafe(task.cancel)

    try:
        if asyncio._get_running_loop() is None:
            with _on_ctrl_c(interrupt):
                return _complete(task)
        future: Future[T] = daemon_threads.submit(_complete, task)
        while not future.done():
            try:
                wait([future], timeout=0.1)
            except KeyboardInterrupt:
                interrupt()
        return future.result()
    except asyncio.CancelledError:
        if pressed.is_set():
            raise KeyboardInterrupt from None
        raise


def _complete(task: asyncio.Task[T]) -> T:
    with asyncio.Runner(loop_factory=task.get_loop) as runner:
        return runner.get_loop().run_until_complete(task)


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
