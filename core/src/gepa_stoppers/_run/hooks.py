"""Calls a run's observers, and its plugins' hooks."""

from __future__ import annotations

import inspect
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import anyio

from .._calls import CallRecord, CallRefused, CallRequest
from .._concurrency.calls import call_here
from .._concurrency.loop import Latch
from .._concurrency.runner import complete, on_new_loop
from .._concurrency.tasks import awaited
from .._concurrency.threads import daemon_threads
from .._policy.observers import Hook
from .._policy.tree import NamedStopper, blame, blaming, offers
from .._protocol import StopperState
from .._results import Record, Result
from .context import RunContext, WorkUsage, current, inside
from .conversations import Conversations
from .state import Phase, RunState

_RUN_END_SECONDS = 5.0
_log = logging.getLogger("gepa_stoppers")
_HUNG_SECONDS = 1.0
_LAST_CALLS_SECONDS = 5.0


class Hooks:
    """Hooks are awaited in turn. One is told of the run's end unless it missed its start."""

    def __init__(self, hooks: Sequence[Hook], runs: tuple[RunState, ...]) -> None:
        self._hooks = hooks
        self._runs = runs
        self._not_started = {hook.owner for hook in hooks}

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        """Hooks need no admission, but they get the grace that admitted work does."""
        run, work = self._runs[-1], WorkUsage()
        work.runs = (run,)
        run.in_flight[work] = threading.get_ident()
        run.hooks_running += 1
        try:
            with inside(RunContext(self._runs, (*current.get().works, work))):
                yield
        finally:
            run.hooks_running -= 1
            run.end_in_flight(work)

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


@dataclass(frozen=True, kw_only=True)
class CallIteration(Record):
    """The record of an iteration that is one call."""

    model: str
    tokens: int
    cost: float | None


class _Notice(NamedTuple):
    call: CallRecord
    iteration: CallIteration | None
    state: StopperState
    stoppers: list[NamedStopper]
    told: Latch


class CallHooks:
    """Runs the hooks for model calls, one call at a time, and asks the stoppers after each.

    A call may come from any thread or event loop, or from a thread that is blocking the run's own
    loop. So the hooks run in daemon threads, which a stop can abandon, and only what an async hook
    returns is awaited on the run's loop.
    """

    context: Context
    """The one that hooks run in, until the run ends."""
    handle: object
    """What hooks are offered as `run`."""

    def __init__(self, run: RunState, hooks: list[Hook]) -> None:
        self._run = run
        self._before, self._on_call, self._on_iteration = (
            [hook for hook in hooks if hook.event == event]
            for event in ("before_call", "on_call", "on_iteration")
        )
        self._conversations: Conversations | None = None
        if run.stoppers.of_conversations:
            self._conversations = Conversations(run)
        self._notices: deque[_Notice] = deque()
        self._lock = threading.Lock()
        self._current: tuple[object, float] = None, 0.0
        """The hook that is being told, and since when."""
        self._over = Latch()
        self.needs_loop = Latch()
        """Opens when something that is told of calls turns out to be async."""

    @property
    def has_rules(self) -> bool:
        return bool(self._before or self._conversations)

    def start(self, function: Callable[..., Any], *args: object) -> Future[Any]:
        """Call `function` in a thread that a stop can abandon."""
        return daemon_threads.submit(self.context.copy().run, function, *args)

    def check(self, request: CallRequest, loop_is_blocked: bool) -> None:
        """Blocks. Raises what a `before_call` hook raises."""

        def resolved(answer: object) -> object:
            if inspect.isawaitable(answer) and loop_is_blocked:
                return complete(on_new_loop(awaited(answer), self.context.copy()))
            return self._resolved(answer)

        for hook in self._before:
            try:
                resolved(hook.call(request=request))
            except Exception as error:
                if hook.stopper is None or isinstance(error, CallRefused):
                    raise
                raise blame(hook.stopper, error) from error
        if self._conversations:
            self._conversations.judge(request.steps, resolved)

    def tell(self, call: CallRecord, *, is_evaluation: bool, is_iteration: bool) -> Latch | None:
        """Hold the run's lock. Gives what opens once the call has been told of, if it need be."""
        run, iteration = self._run, None
        state, stoppers = run.ledger.state(), run.stoppers.boundary
        if is_iteration:
            iteration = CallIteration(
                iteration_number=state.iteration + 1,
                accepted=False,
                model=call.model,
                tokens=call.tokens,
                cost=call.cost,
            )
            with run.failing():
                state = run.ledger.write_iteration(
                    iteration, None, None, deferred=False, closing=False
                )
            run.stoppers.last_boundary = state
        else:
            # One that reads scores or tool calls counts iterations, and would count this as one.
            stoppers = [
                leaf
                for leaf in stoppers
                if offers(leaf, "on_call")
                or (is_evaluation and leaf.needs.isdisjoint({"score", "tool_calls"}))
            ]
        if not (self._on_call or stoppers or (iteration and self._on_iteration)):
            return None
        with self._lock:
            self._notices.append(notice := _Notice(call, iteration, state, list(stoppers), Latch()))
            if len(self._notices) == 1:
                self.start(self._tell_all)
        return notice.told

    async def finish(self) -> None:
        """As the run ends, wait for the last calls to be told of, but not for a hook that hangs."""
        with anyio.move_on_after(_LAST_CALLS_SECONDS):
            while waiting := self._notices.copy():
                hook, since = self._current
                if hook and time.monotonic() > since + _HUNG_SECONDS:
                    break
                with anyio.move_on_after(_HUNG_SECONDS / 20):
                    await waiting[-1].told.wait()
        if self._notices:
            _log.warning("Gave up on %r, with %d calls to go", self._current[0], len(self._notices))
        self._over.open()
        self.context = Context()

    def _tell_all(self) -> None:
        has_more = True
        while has_more and not self._over.is_open:
            self._tell_one(notice := self._notices[0])
            with self._lock:
                self._notices.popleft()
                has_more = bool(self._notices)
            notice.told.open()

    def _tell_one(self, notice: _Notice) -> None:
        run = self._run
        for hook in self._on_call:
            self._ask(
                hook.function, hook.stopper, partial(hook.call, call=notice.call, run=self.handle)
            )
        for hook in self._on_iteration if notice.iteration else ():
            offered = {"record": notice.iteration, "candidate_id": None, "state": notice.state}
            self._ask(hook.function, None, partial(hook.call, **offered, run=self.handle))
        answers = {
            leaf: self._ask(leaf, leaf, partial(self._question, leaf, notice.state))
            for leaf in notice.stoppers
        }
        with run.lock:
            if run.phase is Phase.ENDED:
                return
            for leaf, answer in answers.items():
                run.stoppers.last_answers.pop(leaf, None)
                if answer:
                    run.stoppers.last_answers[leaf] = notice.state
            run.poll()
        run.wake()  # For the async live stoppers.

    def _question(self, leaf: NamedStopper, state: StopperState) -> object:
        with self._run.lock:  # The run's own loop may be asking it too.
            return leaf.stopper(state)

    def _ask(self, who: object, stopper: NamedStopper | None, ask: Callable[[], object]) -> object:
        """Its answer. An error ends the run, but the others are still told."""
        self._current = who, time.monotonic()
        try:
            with blaming(stopper) if stopper else nullcontext():
                if inspect.isawaitable(answer := ask()):
                    self.needs_loop.open()
                return self._resolved(answer)
        except Exception as error:
            self._run.fail(error)
        except BaseException:  # A stop has refused a call that the hook made itself.
            pass
        finally:
            self._current = None, 0.0
        return None

    def _resolved(self, answer: object) -> object:
        if inspect.isawaitable(answer):
            return self._run.loop.wait_for(answer, unless=self._over)
        return answer
