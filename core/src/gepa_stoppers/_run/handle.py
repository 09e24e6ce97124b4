"""What a supervised loop, and its observers, can do with the run."""

from __future__ import annotations

import math
import os
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import Any, NoReturn, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from .._concurrency.calls import call_isolated
from .._concurrency.cutoff import Cutoff
from .._errors import ConfigurationError
from .._policy.files import ways_to_count_calls
from .._policy.tree import Policy, combine, verdict
from .._protocol import Need, Remaining, StopperState, Usage
from .._results import UNDECIDED, Limit, Record, Result, StopCause, StopReason
from . import asking, charges
from .context import RunContext, Stopped, WorkUsage, current, runs_left_by
from .hooks import Hooks
from .ledger import View
from .payer import calls_are_counted
from .result_cache import ResultCache, checked_key
from .state import Phase, RunState
from .stoppers import POLL_SECONDS
from .work import Work, checked_count, checked_usage

T = TypeVar("T")


class Run:
    """A run in progress, as hooks see it. It may be read from any thread."""

    def __init__(self, runs: tuple[RunState, ...]) -> None:
        self._runs = runs
        self._run = runs[-1]
        self.kind = self._run.kind
        """Which loop this is, such as `"evolution"`."""
        self.labels: Mapping[str, str] = self._run.setup.labels

    @property
    def policy(self) -> Policy:
        return self._run.policy

    @property
    def needs(self) -> frozenset[Need]:
        """What the policy reads, and any tokens and cost that enclosing runs limit."""
        return self.policy.needs.union(*(each.limited_spend for each in self._runs))

    @property
    def state(self) -> StopperState:
        return self._run.ledger.state()

    @property
    def limits(self) -> tuple[Limit, ...]:
        """Where each stopper that can explain itself stands."""
        return self._run.stoppers.limits(self.state)

    @property
    def result(self) -> Result | None:
        """Set when the run has ended."""
        return self._run.result

    @property
    def stopped_by(self) -> tuple[StopCause, ...]:
        if self.result:
            return self.result.stopped_by
        return stop.causes if (stop := self._run.stop) else ()

    def remaining(self) -> Remaining:
        """The least that any limit allows, enclosing runs' too. Reservations count as used."""
        *enclosing, own = (each.free_room() for each in self._runs)
        # A run counts only its own evaluations.
        return combine(min, [own, *(replace(each, evaluations=math.inf) for each in enclosing)])

    @property
    def is_cut_off(self) -> bool:
        """Whether it, or a run around it, is cancelling its work."""
        return any(run.phase is Phase.CUT_OFF for run in self._runs)

    @property
    def is_unwinding(self) -> bool:
        """Whether a stop has broken off some of its work, whoever then caught the exception."""
        return any(run.is_unwinding for run in self._runs)

    @property
    def waiting(self) -> int:
        """How many calls are waiting for room under a limit."""
        return max(each.waiting for each in self._runs)


class DrivenRun(Run):
    """What both forms of a loop's handle can do without waiting."""

    _kept: ResultCache

    def poll(self) -> bool:
        """Ask the live stoppers now. True if the run is stopping."""
        return self._run.poll()

    def report(
        self, *, evaluations: int = 0, tokens: int | None = None, cost: float | None = None
    ) -> None:
        """Count work that could not be asked for beforehand, as in another framework's loop."""
        self._refuse_if_forked()
        usage = checked_usage(tokens, cost)
        if count := checked_count("evaluations", evaluations):
            charges.count(self._run, count)
        if usage != (None, None):
            RunContext(self._runs, current.get().works).charge(*usage)

    def keep(self, key: object, result: object, *, tokens: int = 0, cost: float = 0.0) -> None:
        """Keep a result as `once` does, for a loop that guards the work itself."""
        self._kept.keep(checked_key(key), result, Usage(0, tokens, cost))

    def recall(self, key: object) -> Any:
        """The result that is kept under `key`, or None."""
        name = checked_key(key)
        return self._kept.get(name, reused=True) if name in self._kept else None

    @property
    def kept_keys(self) -> list[Any]:
        """The keys that have results, oldest first, in their JSON form."""
        return self._kept.keys()

    def forget(self, key: object) -> None:
        """Drop a kept result, so that its work is done again. What it cost stays counted."""
        self._kept.forget(checked_key(key))

    def finish(self, reason: StopReason, explanation: str) -> None:
        """End for the loop's own reason, which outranks the stoppers'. No more work is admitted."""
        self._run.end(partial(self._run.finish, reason, explanation))

    def fail(self, error: Exception) -> NoReturn:
        """Leave the block, and end the run with `error`. Other work in flight has a short grace."""
        self._run.fail(error)
        raise Stopped(self._run)

    def checkpoint(self) -> None:
        """Leave the block if the run is stopping, or one around it is being interrupted."""
        for run in self._runs:
            if run.poll() and (run is self._run or (run.stop and run.stop.interrupts)):
                raise Stopped(run)

    def require_room(self, usage: Usage, what: str) -> None:
        """Stop as if work of this size had been refused. If it would fit, nothing is counted."""
        *enclosing, own = self._runs
        note = f", which leaves too little for {what}"
        if verdict(own.policy, fired := own.would_refuse(usage)):
            own.stop_short(fired, note)
            raise Stopped(own)
        for outer in enclosing if usage.tokens or usage.cost else ():
            fired = outer.would_refuse(replace(usage, evaluations=0))
            if (found := verdict(outer.policy, fired)) and found.limits_spend:
                own.end(partial(outer.stop_short, fired, note))
                raise Stopped(own if own.postponed else outer)

    def correct_best_score(self, score: float) -> None:
        """For a loop that has scored its best again. Its next iteration puts that on record."""
        with self._run.lock:
            self._run.ledger.counters.correct_best_score(score)

    def warn_if_unreported(self, work: WorkUsage, function: str) -> None:
        """For work that is no evaluation, and so may report nothing, but may well call a model."""
        if work.tokens is None and work.cost is None and not calls_are_counted.get():
            for run in self._runs:
                run.warn_of_unseen(
                    f"what {function} spends, since it reported no usage. If it calls a model, "
                    f"give that with report_usage(tokens=..., cost=...){ways_to_count_calls()}. "
                    "If it is free, report 0."
                )

    def _work(
        self, evaluations: int, tokens: int | None, cost: float | None, closing: bool
    ) -> Work:
        self._refuse_if_forked()
        return Work(self._runs, evaluations, tokens, cost, closing)

    def _refuse_if_forked(self) -> None:
        if os.getpid() != self._run.pid:
            raise ConfigurationError(
                "a forked process has only a copy of the run, so no limit would see its work. "
                "Ask for the work, and report its usage, in the parent."
            )


class AsyncRun(DrivenRun):
    """The handle that `async with Supervisor(...)` gives."""

    def __init__(
        self, runs: tuple[RunState, ...], hooks: Hooks, cutoff: Cutoff, kept: ResultCache
    ) -> None:
        super().__init__(runs)
        self._hooks = hooks
        self._cutoff = cutoff
        self._kept = kept
        self._one_at_a_time = anyio.Lock()

    def work(
        self,
        *,
        evaluations: int = 1,
        tokens: int | None = None,
        cost: float | None = None,
        closing: bool = False,
    ) -> AbstractAsyncContextManager[WorkUsage]:
        """Guard a piece of paid work. If the policy refuses it, the supervisor's block is left.

        `tokens` and `cost` reserve its worst case, and are what it counts as unless
        `report_usage` inside the block says otherwise. `closing` work, such as a last answer, may
        start after a stop, unless it would pass a token or cost limit.
        """
        return self._work(evaluations, tokens, cost, closing)

    async def call(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """Call a sync or async function in such a way that a stop can abandon it."""
        if self._run.phase >= Phase.CUT_OFF:
            raise stop_of(self._runs)
        with self._cutoff.guard():
            return await call_isolated(function, *args, **kwargs)

    async def once(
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
        """`function(*args)` as one piece of `work`, unless the run has a result for `key` already.

        The result is always given in its JSON form. With a run_dir, later attempts get it free,
        even while the policy fires. An exception is not kept.
        """
        work, kept = self._work(evaluations, tokens, cost, closing), self._kept
        while other_caller := kept.take(name := checked_key(key), work):
            await other_caller.wait()
        with kept.holding(name):
            if not (reused := name in kept):
                async with work:
                    self._keep(name, await self.call(function, *args), work)
        return kept.get(name, reused=reused)

    async def with_last_work(
        self, loop: Callable[[], Awaitable[None]], last: Callable[[], Awaitable[None]]
    ) -> None:
        """Under `Supervisor(has_last_work=True)`: run `loop`, and then `last` before the run stops.

        A boundary stopper, `finish` and work that would not fit each end only `loop`. Live
        stoppers hold throughout, so `last` is ordinary work that passes no limit.
        """
        run = self._run
        try:
            await loop()
        except Stopped as stop:
            if runs_left_by(stop) != [run] or run.phase > Phase.RUNNING:
                raise
        with run.lock:
            endings, run.postponed = run.postponed or [], None
        await last()
        for ending in endings:
            ending()
        if not run.is_ending:  # So it was the limit of a run around this one.
            raise Stopped(next(run for run in self._runs if run.is_ending))

    async def wait(self, seconds: float = math.inf) -> bool:
        """Sleep until the run is stopping, but no longer than `seconds`. True if it is stopping."""
        with anyio.move_on_after(seconds):
            await self._run.stopping.wait()
        return self._run.phase >= Phase.STOPPING

    async def baseline(self, score: float) -> bool:
        """Set the score to beat, and ask the stoppers. True if the run is stopping."""
        with self._run.lock:
            state = self._run.ledger.write_baseline(_finite(score))
        return await self._boundary(state, None)

    async def record(
        self,
        record: Record | None = None,
        *,
        score: float | EllipsisType | None = ...,
        candidates_count: int | None = None,
        view: View | None = None,
        deferred: bool = False,
    ) -> bool:
        """End an iteration: tell the observers, then ask the stoppers. True if the run is stopping.

        Give a `score`, or a loop's own kind of `record`. `view` turns the state into the subclass
        that this loop shows to observers and boundary stoppers. `deferred` says that a candidate
        has yet to be scored, so that this iteration does not count as one without progress.
        If the policy needs scores, giving none is an error until one has been recorded.
        """
        if candidates_count is not None:
            candidates_count = checked_count("candidates_count", candidates_count)
        with self._run.lock:
            record = self._completed(record, score)
            stop = self._run.stop
            closing = stop is not None and not all(leaf.live for leaf in stop.reasons)
            state = self._run.ledger.write_iteration(
                record, candidates_count, view, deferred=bool(deferred), closing=closing
            )
        return await self._boundary(state, record)

    def _keep(self, key: str, result: object, work: Work) -> None:
        if work.refused_by is None:  # Or else the function went on without a call that it needed.
            self._kept.keep(key, result, work.final_usage)

    def _completed(self, record: Record | None, score: float | EllipsisType | None) -> Record:
        last = self._run.ledger.counters.boundary
        if record is None:
            if score is ... and last.best_score == -math.inf:
                how = "Give record(score=...), or score=None for an iteration that has none."
                self._run.require("score", f"the loop records none. {how}")
            given = None if score is ... or score is None else _finite(score)
            record = Record(iteration_number=last.iteration + 1, score=given)
        if record.accepted is not UNDECIDED:
            return record
        accepted = record.score is not None and math.inf > record.score > last.best_score
        return replace(record, accepted=accepted)

    async def _boundary(self, state: StopperState, record: Record | None) -> bool:
        run = self._run
        run.warn_of_unknown_cost()
        run.wake(POLL_SECONDS)
        with self._cutoff.guard(), self._hooks.in_flight():
            async with self._one_at_a_time:
                if record is not None:
                    candidate_id = record.candidate_id
                    await self._hooks.iteration(
                        record=record, candidate_id=candidate_id, state=state, run=self
                    )
                await asking.ask_at_boundary(run, state)
        return run.phase >= Phase.STOPPING


def stop_of(runs: tuple[RunState, ...]) -> Stopped:
    """What leaves the outermost of these runs that has been cut off."""
    return Stopped(next(each for each in runs if each.phase >= Phase.CUT_OFF))


def _finite(score: float) -> float:
    if not math.isfinite(score):
        raise ConfigurationError(f"a score is a finite number, not {score}")
    return float(score)


class SyncRun(DrivenRun):
    """The handle that `with Supervisor(...)` gives. Its methods are those of `AsyncRun`.

    Nothing can interrupt the caller's own thread, so a call that may hang goes through `call`.
    """

    def __init__(self, run: AsyncRun, portal: BlockingPortal) -> None:
        super().__init__(run._runs)
        self._async = run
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
        return self._on_loop(partial(self._async.call, function, *args, **kwargs))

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
            partial(self._async.once, key, function, *args, evaluations=evaluations, **options)
        )

    def wait(self, seconds: float = math.inf) -> bool:
        return self._on_loop(partial(self._async.wait, seconds))

    def baseline(self, score: float) -> bool:
        return self._on_loop(partial(self._async.baseline, score))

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
            lambda: self._async.record(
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
            if self._run.loop.is_current:
                raise
            raise Stopped(self._run) from None  # The run is ending, and has closed the portal.
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome[0]
