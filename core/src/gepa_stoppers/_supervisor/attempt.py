"""One supervised run, from its stoppers' set-up to their clean-up."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import anyio

from .._errors import EvolutionError
from .._journal.progress import Progress
from .._journal.writer import Journal
from .._policy.observers import Hook
from .._policy.tree import Policy, offers
from .._results import Result
from .._tasks import Spawn, background
from .._threads import Blocking
from .context import Frame, Stopped, gates_left_by
from .ending import conclude
from .gate import Gate
from .ledger import Ledger
from .loop import HomeLoop
from .referee import Referee
from .roster import Roster
from .run import AsyncRun, as_work, notify

_RUN_END_SECONDS = 5.0
_STRAGGLER_SECONDS = 1.0
_log = logging.getLogger("gepa_stoppers")


@dataclass(frozen=True)
class Plan:
    """Everything about a run that is settled, and checked, before it starts."""

    kind: str
    policy: Policy
    hooks: Sequence[Hook]
    summarize: Callable[[Result], Result]
    outside: Frame


class Attempt:
    """Made on the event loop that will supervise it."""

    def __init__(
        self, plan: Plan, journal: Journal | None = None, past: Progress | None = None
    ) -> None:
        loop = HomeLoop()
        self._plan = plan
        self._past = past or Progress()
        self._ledger = Ledger(loop, journal, self._past)
        self._referee = Referee(plan.policy, self._ledger, loop)
        self._gate = Gate(self._referee, self._ledger, loop)
        self._not_started = {hook.owner for hook in plan.hooks}
        self._enlisted = 0
        self.roster = Roster(plan.policy)
        self.frame = Frame((*plan.outside.gates, self._gate), plan.outside.works)
        self.run = AsyncRun(plan.kind, self.frame.gates, plan.hooks)

    @contextmanager
    def accounted_for(self) -> Iterator[None]:
        """Around everything else, in the caller's thread: an error takes the result with it."""
        try:
            with self.roster.exclusive():
                try:
                    yield
                except BaseException:
                    self.roster.report_errors(raising=False)
                    raise
                self.roster.report_errors(raising=True)
        except EvolutionError as error:
            error.partial_result = self._gate.result
            raise

    def set_up(self) -> None:
        with self._referee.failing():
            self.roster.set_up()

    @asynccontextmanager
    async def supervised(self) -> AsyncIterator[None]:
        error = None
        try:
            async with background() as spawn:
                await self._open(spawn)
                yield
        except BaseException as caught:
            error = self._without_own_stop(caught)
        if error is None or gates_left_by(error):
            error = self._referee.error or error
        with anyio.CancelScope(shield=True):
            await self._close(error)

    async def _open(self, spawn: Spawn) -> None:
        referee, outside = self._referee, self._plan.outside.gates
        self._ledger.note("start", at=datetime.now(UTC).isoformat(), pid=os.getpid())
        self._raise_failure()
        self._enlist_ready(spawn)
        spawn(referee.monitor, lambda: any(g.referee.cut.pulled for g in outside))
        if self._ledger.journal is not None:
            spawn(self._keep_journal, self._ledger.journal)
        # Nothing is in flight yet, so a stop need not wait for a set-up that hangs.
        with referee.stopping.guard() as setting_up:
            await self._finish_set_up(spawn)
        if self._gate.claims.budgets:
            spawn(self._gate.claims.keep_settled)
        with referee.cut.guard(), as_work(self.frame.gates):
            await self._catch_up()
        referee.poll()
        if setting_up.cancelled_caught:
            referee.end()  # Not even closing work may start, with some of the limits missing.
        self._raise_failure()

    async def _finish_set_up(self, spawn: Spawn) -> None:
        """Stoppers join together, or the first to fire would leave the others unheard."""

        async def go_on_without_stragglers() -> None:
            while True:
                await anyio.sleep(_STRAGGLER_SECONDS)
                self._enlist_ready(spawn)

        if self.roster.is_setting_up:
            async with background() as meanwhile:
                meanwhile(go_on_without_stragglers)
                await self.roster.finish_set_up()
            self._enlist_ready(spawn)

    async def _catch_up(self) -> None:
        """Show boundary stoppers the earlier attempts, and tell the hooks of this one."""
        past = self._past
        states = [each for each in past.boundaries if each.iteration not in past.outages]
        for state in states[:-1]:
            await self._referee.remind(state)
        self._not_started = {hook.owner for hook in self._hooks("on_run_start")}
        for hook in self._hooks("on_run_start"):
            self._not_started.discard(hook.owner)
            await notify(hook, run=self.run)
        if states:
            await self._referee.ask_at_boundary(states[-1])

    def _enlist_ready(self, spawn: Spawn) -> None:
        for leaf in self.roster.ready[self._enlisted :]:
            self._enlisted += 1
            self._gate.enlist(leaf)
            if leaf in self._referee.awaited:
                spawn(self._referee.attend, leaf)
            if offers(leaf, "watch"):
                spawn(self._referee.listen, leaf)

    async def _keep_journal(self, journal: Journal) -> None:
        with self._referee.failing():
            for beat in itertools.count():
                await anyio.sleep(1)
                self._ledger.note("heartbeat", **({} if beat % 5 else self._limits()))
                await Blocking(journal.sync)()

    async def _close(self, error: BaseException | None) -> None:
        self._referee.end()
        self._gate.loop.stop_clock()
        if self._gate.claims.budgets:
            with anyio.move_on_after(1):
                await self._gate.claims.settle()
        with self._ledger.lock:  # Abandoned threads may yet report usage.
            result = conclude(self.frame.gates, error)
            try:
                self._write_stop(result)
            except EvolutionError as failure:
                error = error or failure
                result = conclude(self.frame.gates, error)
        self._gate.result = result = self._plan.summarize(result)
        for hook in self._hooks("on_run_end"):
            if hook.owner in self._not_started:
                continue
            try:
                with anyio.move_on_after(_RUN_END_SECONDS) as scope:
                    await notify(hook, result=result)
                if scope.cancelled_caught:
                    _log.warning("Gave up on %r after %g s", hook.function, _RUN_END_SECONDS)
            except Exception as failure:
                if error is not None:
                    _log.exception("%r failed as the run was ending", hook.function)
                error = error or failure
        if error is not None:
            raise error

    def _write_stop(self, result: Result) -> None:
        if (journal := self._ledger.journal) is not None:
            self._ledger.note(
                "stop",
                reason=result.stop_reason,
                stopped_by=[vars(cause) for cause in result.stopped_by],
                explanation=result.explanation,
                interrupted=result.interrupted,
                **self._limits(),
            )
            self._ledger.journal = None
            journal.sync()

    def _limits(self) -> dict[str, object]:
        with self._referee.failing():
            return {"limits": [vars(limit) for limit in self._referee.limits()]}
        return {}

    def _without_own_stop(self, error: BaseException) -> BaseException | None:
        def is_own(each: BaseException) -> bool:
            return isinstance(each, Stopped) and gates_left_by(each) == [self._gate]

        if isinstance(error, BaseExceptionGroup) and self._gate in gates_left_by(error):
            return error.split(is_own)[1]
        return None if is_own(error) else error

    def _raise_failure(self) -> None:
        if self._referee.error is not None:
            raise self._referee.error

    def _hooks(self, event: str) -> list[Hook]:
        return [hook for hook in self._plan.hooks if hook.event == event]
