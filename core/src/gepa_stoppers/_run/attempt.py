"""One attempt at a run, from its stoppers' set-up to their clean-up."""

from __future__ import annotations

import itertools
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import Context
from datetime import UTC, datetime
from functools import partial

import anyio

from .._concurrency.calls import call_here
from .._concurrency.cutoff import Cutoff
from .._concurrency.loop import Loop
from .._concurrency.tasks import Spawn, background
from .._concurrency.threads import context_for_threads
from .._errors import EvolutionError
from .._journal.folder import HEARTBEAT_SECONDS, StopRequest
from .._journal.lines import Fact
from .._journal.writer import Journal
from .._policy.tree import NamedStopper, Policy, invoke, offers
from .._protocol import SPEND
from .._results import Result
from . import asking, charges
from .context import RunContext, Stopped, WorkUsage, current, inside, runs_left_by, setting
from .conversations import copy_of
from .ending import conclude
from .handle import AsyncRun, stop_of
from .hooks import CallHooks, Hooks
from .ledger import Ledger
from .payer import labels, open_to_workers
from .plan import Plan
from .result_cache import ResultCache
from .resume import ResumeState, RunDir, limits_as_json
from .state import Phase, RunState
from .stoppers import POLL_SECONDS, Lifecycle
from .unseen import warn_if_nothing_was_seen, watch_for_unseen_spend, watching_for_unseen_spend

_STRAGGLER_SECONDS = 1.0
_LAST_CALLS_SECONDS = 1.0
_STUCK_SECONDS = 5.0
_STUCK = (
    "This {} has stopped, but its block has not been left. Nothing can interrupt a blocking wait, "
    "such as Queue.join() for workers that the stop has ended. Put it through run.call()."
)


def _context_of_call_hooks(within: RunContext) -> Context:
    """What these hooks spend is the run's, as a part of the work whose call they hear of."""
    work, context = WorkUsage(), context_for_threads()
    work.runs, work.is_call_hook = within.runs, True
    context.run(current.set, RunContext(within.runs, (*within.works, work)))
    return context


class Attempt:
    """However its block ends, an attempt that began gets a result, and tells it to its observers.

    Make it on the event loop that will supervise it.
    """

    def __init__(self, plan: Plan, run_dir: RunDir | None) -> None:
        journal, past = (run_dir._journal, run_dir._past) if run_dir else (None, ResumeState())
        loop, policy = Loop(), plan.policy
        if journal is not None:
            request = NamedStopper("stop_request", StopRequest(journal.folder))
            policy = Policy("any", (*policy.children, request))
        ledger = Ledger(past.counters, journal, loop.now)
        self.run = RunState(policy, ledger, loop, plan.outside.runs, plan.setup)
        self.lifecycle = Lifecycle(policy.leaves)
        on_iteration = [hook for hook in plan.hooks if hook.event == "on_iteration"]
        self.run.hooks = CallHooks(self.run, [*plan.call_hooks, *on_iteration])
        self.context = RunContext((*plan.outside.runs, self.run), plan.outside.works)
        self.run.hooks.context = _context_of_call_hooks(self.context)
        self.cutoff = Cutoff(partial(stop_of, self.context.runs))
        self._hooks = Hooks(plan.hooks, self.context.runs)
        kept = ResultCache(journal, past.results)
        self.handle = AsyncRun(self.context.runs, self._hooks, self.cutoff, kept)
        self.run.hooks.handle = self.handle
        self._plan = plan
        self._history = [each for each in past.boundaries if each.iteration not in past.outages]
        # The last boundary can stop a resumed run again, as can one that a final answer followed.
        self._decisive = 1 + past.closing
        self._stoppers_added = 0

    @contextmanager
    def accounted_for(self) -> Iterator[None]:
        """The outermost context, in the caller's thread. It attaches the result to any error."""
        try:
            with (
                self.lifecycle.exclusive(),
                watching_for_unseen_spend(self.run),
                open_to_workers(self.context.runs),
            ):
                try:
                    yield
                except BaseException:
                    self.lifecycle.report_errors(raising=False)
                    raise
                self.lifecycle.report_errors(raising=True)
        except EvolutionError as error:
            error.partial_result = self.run.result
            raise

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Around the loop's block, in its own thread or task."""
        with inside(self.context), setting(labels, self._plan.setup.labels):
            yield

    def set_up(self) -> None:
        for warning in self._plan.warnings:
            self.run.warn_once(warning, warning)
        with self.run.failing():
            for leaf in self.run.policy.leaves:
                invoke(leaf, "set_labels", self._plan.setup.labels)
            self.lifecycle.set_up()
            for leaf in self.run.stoppers.of_conversations:
                leaf.speaker = copy_of(leaf)  # One that cannot be copied is refused here.

    @asynccontextmanager
    async def supervised(self) -> AsyncIterator[None]:
        error = None
        try:
            async with background() as spawn:
                await self._open(spawn)
                yield
                # A stream that the block left just short of its end is about to say what it cost.
                settled = self.run.calls_settled()
                with anyio.move_on_after(_LAST_CALLS_SECONDS):
                    await settled.wait()
        except BaseException as caught:
            error = self._without_own_stop(caught)
        with anyio.CancelScope(shield=True):
            await self._end_calls()
            if error is None or runs_left_by(error):
                error = self.run.error or error
            await self._close(error)

    async def _open(self, spawn: Spawn) -> None:
        run = self.run
        with run.lock:
            lost = run.ledger.counters.lost_calls()
            for call_id, record in lost.items():  # They were in flight at a kill.
                run.ledger.write_call(record, call_id, None)
            run.ledger.write("start", at=datetime.now(UTC).isoformat(), pid=os.getpid())
        self._raise_failure()
        self._add_ready_stoppers(spawn)
        spawn(self._cut_off_when_due)
        if run.ledger.journal is not None:
            spawn(self._keep_journal, run.ledger.journal)
        # Nothing is in flight yet, so a stop need not wait for a set-up that hangs.
        with run.stopping.cancelling() as setting_up:
            if self.lifecycle.is_setting_up:
                await self._finish_set_up(spawn)
        if self.run.has_async_checks:
            spawn(self.run.keep_checking)
            spawn(self.run.budgets.keep_settled)
        with self._until_cut_off(), self._hooks.in_flight():
            await self._catch_up()
        with run.lock:
            for record in lost.values():
                self.run.hooks.tell(record, is_evaluation=False, is_iteration=False)
        run.poll()
        if setting_up.cancelled_caught:
            self._cut_off()  # Not even closing work may start, with some of the limits missing.
        self._raise_failure()

    async def _finish_set_up(self, spawn: Spawn) -> None:
        """Stoppers join together, or the first to fire would leave the others unheard."""

        async def go_on_without_stragglers() -> None:
            while True:
                await anyio.sleep(_STRAGGLER_SECONDS)
                self._add_ready_stoppers(spawn)

        async with background() as meanwhile:
            meanwhile(go_on_without_stragglers)
            await self.lifecycle.finish_set_up()
        self._add_ready_stoppers(spawn)

    def _add_ready_stoppers(self, spawn: Spawn) -> None:
        run = self.run
        for leaf in self.lifecycle.ready[self._stoppers_added :]:
            self._stoppers_added += 1
            run.stoppers.add(leaf, run.ledger.state())
            if leaf in run.stoppers.async_live:
                spawn(asking.keep_asking, run, leaf)
            if offers(leaf, "watch"):
                spawn(asking.watch, run, leaf)
            if offers(leaf, "claim"):
                self.run.budgets.add(leaf)
            run.wake()
        self._learn_needs()

    def _learn_needs(self) -> None:
        """A budget that is held elsewhere finds out what it limits only as it is set up."""
        run, before = self.run, self.run.policy.needs
        for leaf in self.lifecycle.ready:
            leaf._read_needs()
        if learned := run.policy.needs - before:
            run.limited_spend = run.policy.needs & SPEND
            watch_for_unseen_spend(run)
            with run.failing():
                for need in sorted(learned.difference(self._plan.supplies)):
                    run.require(need, f"this {run.kind} does not supply it")

    async def _catch_up(self) -> None:
        """Show boundary stoppers the earlier attempts, and tell the hooks of this one."""
        stoppers, history, self._history = self.run.stoppers, self._history, []
        for state in history[: -self._decisive]:
            for answer in stoppers.ask(stoppers.boundary, state, on_yes=lambda _: None):
                await answer()
        await self._hooks.start(self.handle)
        for state in history[-self._decisive :]:
            await asking.ask_at_boundary(self.run, state)

    @contextmanager
    def _until_cut_off(self) -> Iterator[None]:
        """The loop's block is entered even after a cut-off, so that it gets its kept results."""
        try:
            with self.cutoff.guard():
                yield
        except Stopped:
            if self.run.phase < Phase.CUT_OFF:
                raise

    async def _cut_off_when_due(self) -> None:
        with ExitStack() as stack:
            for enclosing in self._plan.outside.runs:
                stack.enter_context(enclosing.cut_off.cancelling())
            await asking.until_grace_is_over(self.run)
            self._cut_off()
            await anyio.sleep(_STUCK_SECONDS)  # As a rule the block is left, which cancels this.
            self.run.warn_once("stuck", _STUCK.format(self.run.kind))
            return
        # As a rule the enclosing run's own cancellation reaches this one's tasks, given a moment.
        await anyio.sleep(POLL_SECONDS)
        self._cut_off(spare_cancelled=True)

    def _cut_off(self, *, spare_cancelled: bool = False) -> None:
        self.run.advance(Phase.CUT_OFF)
        self.cutoff.cut(spare_cancelled=spare_cancelled)

    async def _keep_journal(self, journal: Journal) -> None:
        with self.run.failing():
            ledger, last = self.run.ledger, None
            for beat in itertools.count():
                await anyio.sleep(HEARTBEAT_SECONDS)
                with self.run.lock:
                    counts = ledger.counters.state(seconds=0)
                    is_idle, last = counts == last, counts
                    ledger.write("heartbeat", **({} if is_idle and beat % 5 else self._limits()))
                await call_here(journal.sync)

    async def _end_calls(self) -> None:
        run = self.run
        self._cut_off()
        with run.lock:
            charges.lose_calls_in_flight(run)
            run.advance(Phase.ENDED)
            run.ledger.stop_clock()
        await self.run.hooks.finish()

    async def _close(self, error: BaseException | None) -> None:
        run = self.run
        if self.run.budgets.all:
            with anyio.move_on_after(1):
                await self.run.budgets.settle()
        run.warn_of_unknown_cost()
        if error is None and not self._plan.outside.runs:
            warn_if_nothing_was_seen(self.run)
        with run.lock:  # Abandoned threads may yet report usage.
            result = conclude(self.context.runs, error)
            try:
                self._write_stop(result)
            except EvolutionError as failure:
                error = error or failure
                result = conclude(self.context.runs, error)
        run.result = self._plan.summarize(result)
        if (error := await self._hooks.end(self.handle, run.result, error)) is not None:
            raise error

    def _write_stop(self, result: Result) -> None:
        ledger = self.run.ledger
        if (journal := ledger.journal) is not None:
            try:
                ledger.write(
                    "stop",
                    reason=result.stop_reason,
                    stopped_by=[vars(cause) for cause in result.stopped_by],
                    explanation=result.explanation,
                    interrupted=result.interrupted,
                    **self._limits(),
                )
            finally:
                ledger.journal = None
            journal.sync()

    def _limits(self) -> Fact:
        with self.run.failing():
            return limits_as_json(self.handle.limits)
        return {}

    def _without_own_stop(self, error: BaseException) -> BaseException | None:
        def is_own(each: BaseException) -> bool:
            return isinstance(each, Stopped) and runs_left_by(each) == [self.run]

        if isinstance(error, BaseExceptionGroup) and self.run in runs_left_by(error):
            return error.split(is_own)[1]
        return None if is_own(error) else error

    def _raise_failure(self) -> None:
        if self.run.error is not None:
            raise self.run.error
