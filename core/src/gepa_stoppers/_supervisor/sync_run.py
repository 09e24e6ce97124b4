"""The supervisor for synchronous loops: the same run, on an event loop in another thread."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from functools import partial
from types import EllipsisType
from typing import Any, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from .._protocol import StopperState
from .._results import Record
from .._tasks import Spawn
from .context import Stopped, frame
from .run import AsyncRun, DrivenRun
from .work import Work

T = TypeVar("T")


class SyncRun(DrivenRun):
    """The handle that `with Supervisor(...)` gives. Its methods are those of `AsyncRun`.

    Nothing can interrupt the caller's own thread, so a call that may hang goes through `call`.
    """

    def __init__(self, run: AsyncRun, portal: BlockingPortal) -> None:
        super().__init__(run.kind, run._gates)
        self._run = run
        self._portal = portal

    def work(
        self,
        *,
        evaluations: int = 1,
        tokens: int | None = None,
        cost: float | None = None,
        closing: bool = False,
    ) -> AbstractContextManager[None]:
        return _SyncWork(Work(self._gates, evaluations, tokens, cost, closing), self._wait)

    def call(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        return self._wait(partial(self._run.call, function, *args, **kwargs))

    def baseline(self, score: float) -> bool:
        return self._wait(partial(self._run.baseline, score))

    def record(
        self,
        record: Record | None = None,
        *,
        score: float | EllipsisType | None = ...,
        candidates_count: int | None = None,
        view: Callable[[StopperState], StopperState] | None = None,
    ) -> bool:
        return self._wait(
            partial(
                self._run.record, record, score=score, candidates_count=candidates_count, view=view
            )
        )

    def _wait(self, function: Callable[[], Awaitable[T]]) -> T:
        async def attempt() -> tuple[T] | BaseException:
            try:
                return (await function(),)
            except BaseException as error:  # Any but an Exception would end the portal.
                return error

        try:
            outcome = self._portal.call(attempt)
        except (RuntimeError, CancelledError):
            if self._gate.loop.is_current:
                raise
            raise Stopped(self._gate) from None  # The run is ending, and has closed the portal.
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome[0]


class _SyncWork:
    """`Work` for a plain `with`. The event loop is needed only where something has to wait."""

    def __init__(self, work: Work, wait: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        self._work = work
        self._wait = wait

    def __enter__(self) -> None:
        if not self._work.begin_at_once():
            self._wait(self._work.begin)
        self._token = frame.set(self._work.frame)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        frame.reset(self._token)
        if self._work.settle(error):
            self._wait(partial(self._work.leave, error))


def admits_in_threads(run: AsyncRun) -> bool:
    """Whether its work can begin in a worker thread with no call on the event loop."""
    return len(run._gates) == 1 and run._gate.admits_in_any_thread


async def for_threads(run: AsyncRun, spawn: Spawn) -> SyncRun:
    """A handle on `run` for its worker threads, which works as long as `spawn`'s tasks last."""
    portal, ready = BlockingPortal(), anyio.Event()

    async def serve() -> None:
        async with portal:
            ready.set()
            await portal.sleep_until_stopped()

    spawn(serve)
    await ready.wait()
    return SyncRun(run, portal)
