"""The handle for synchronous loops: the same run, whose event loop is in another thread."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from functools import partial
from types import EllipsisType
from typing import Any, TypeVar

from anyio.from_thread import BlockingPortal

from .._results import Record
from .context import Stopped, WorkUsage
from .run import AsyncRun, DrivenRun
from .views import View

T = TypeVar("T")


class SyncRun(DrivenRun):
    """The handle that `with Supervisor(...)` gives. Its methods are those of `AsyncRun`.

    Nothing can interrupt the caller's own thread, so a call that may hang goes through `call`.
    """

    def __init__(self, run: AsyncRun, portal: BlockingPortal) -> None:
        super().__init__(run._runs)
        self._run = run
        self._kept = run._kept
        self._portal = portal

    def work(
        self,
        *,
        evaluations: int = 1,
        tokens: int | None = None,
        cost: float | None = None,
        closing: bool = False,
    ) -> AbstractContextManager[WorkUsage]:
        return self._work(evaluations, tokens, cost, closing)

    def call(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        return self._on_loop(partial(self._run.call, function, *args, **kwargs))

    def once(
        self,
        key: object,
        function: Callable[..., Any],
        /,
        *args: object,
        evaluations: int = 1,
        tokens: int | None = None,
        cost: float | None = None,
        closing: bool = False,
    ) -> Any:
        options: Any = {"tokens": tokens, "cost": cost, "closing": closing}
        return self._on_loop(
            partial(self._run.once, key, function, *args, evaluations=evaluations, **options)
        )

    def wait(self, seconds: float = math.inf) -> bool:
        return self._on_loop(partial(self._run.wait, seconds))

    def baseline(self, score: float) -> bool:
        return self._on_loop(partial(self._run.baseline, score))

    def record(
        self,
        record: Record | None = None,
        *,
        score: float | EllipsisType | None = ...,
        candidates_count: int | None = None,
        view: View | None = None,
        deferred: bool = False,
    ) -> bool:
        return self._on_loop(
            lambda: self._run.record(
                record, score=score, candidates_count=candidates_count, view=view, deferred=deferred
            )
        )

    def _on_loop(self, function: Callable[[], Awaitable[T]]) -> T:
        async def attempt() -> tuple[T] | BaseException:
            try:
                return (await function(),)
            except BaseException as error:  # Any but an Exception would end the portal.
                return error

        self._refuse_if_forked()
        try:
            outcome = self._portal.call(attempt)
        except (RuntimeError, CancelledError):
            if self._active.loop.is_current:
                raise
            raise Stopped(self._active) from None  # The run is ending, and has closed the portal.
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome[0]
