"""Calls a run's observers, and its plugins' hooks."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import anyio

from .._concurrency.calls import call_here
from .._policy.observers import Hook
from .._results import Result
from .context import Frame, WorkUsage, frame, inside
from .state import RunState

_RUN_END_SECONDS = 5.0
_log = logging.getLogger("gepa_stoppers")


class Hooks:
    """Hooks are awaited in turn. One is told of the run's end unless it missed its start."""

    def __init__(self, hooks: Sequence[Hook], runs: tuple[RunState, ...]) -> None:
        self._hooks = hooks
        self._runs = runs
        self._not_started = {hook.owner for hook in hooks}

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        """Hooks need no admission, but they get the grace that admitted work does."""
        run, tally = self._runs[-1], WorkUsage()
        tally.runs = (run,)
        run.in_flight[tally] = threading.get_ident()
        run.hooks_running += 1
        try:
            with inside(Frame(self._runs, (*frame.get().works, tally))):
                yield
        finally:
            run.hooks_running -= 1
            run.end_in_flight(tally)

    async def start(self, run: object) -> None:
        self._not_started = {hook.owner for hook in self._of("on_run_start")}
        for hook in self._of("on_run_start"):
            self._not_started.discard(hook.owner)
            await _notify(hook, run=run)

    async def iteration(self, **offered: object) -> None:
        for hook in self._of("on_iteration"):
            await _notify(hook, **offered)

    async def end(
        self, run: object, result: Result, error: BaseException | None
    ) -> BaseException | None:
        """Gives the error that the run ends with: `error`, or else the first that a hook raises."""
        for hook in self._of("on_run_end"):
            if hook.owner in self._not_started:
                continue
            try:
                with anyio.move_on_after(_RUN_END_SECONDS) as scope:
                    await _notify(hook, result=result, run=run)
                if scope.cancelled_caught:
                    _log.warning("Gave up on %r after %g s", hook.function, _RUN_END_SECONDS)
            except Exception as failure:
                if error is not None:
                    _log.exception("%r failed as the run was ending", hook.function)
                error = error or failure
        return error

    def _of(self, event: str) -> list[Hook]:
        return [hook for hook in self._hooks if hook.event == event]


async def _notify(hook: Hook, **offered: object) -> None:
    await call_here(hook.bound(**offered))
