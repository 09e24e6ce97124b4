"""What a supervised loop, and its observers, can do with the run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from types import EllipsisType
from typing import Any, NoReturn

import anyio

from .._errors import ConfigurationError, EvolutionError
from .._policy.observers import Hook
from .._policy.tree import Policy, needing
from .._protocol import Need, StopperState, Usage
from .._results import Limit, Record, Result, StopCause, StopReason
from .._tasks import scope_is_cancelled
from .._threads import as_async
from .context import Frame, Stopped, Tally, checked_usage, frame, inside
from .gate import Gate
from .work import Work


class Run:
    """A run in progress, as hooks see it. It may be read from any thread."""

    def __init__(self, kind: str, gates: tuple[Gate, ...]) -> None:
        self.kind = kind
        """Which loop this is, such as `"evolution"`."""
        self._gates = gates
        self._gate = gates[-1]
        self._referee = self._gate.referee

    @property
    def policy(self) -> Policy:
        return self._referee.policy

    @property
    def needs(self) -> frozenset[Need]:
        """What the policy reads, and any tokens and cost that enclosing runs limit."""
        return self.policy.needs.union(*(gate.limited_spend for gate in self._gates))

    @property
    def state(self) -> StopperState:
        return self._gate.ledger.state()

    @property
    def limits(self) -> tuple[Limit, ...]:
        """Where each stopper that can explain itself stands."""
        return self._referee.limits()

    @property
    def result(self) -> Result | None:
        """Set when the run has ended."""
        return self._gate.result

    @property
    def stopped_by(self) -> tuple[StopCause, ...]:
        return self.result.stopped_by if self.result else self._referee.causes


class DrivenRun(Run):
    """What both forms of a loop's handle can do without waiting."""

    def poll(self) -> bool:
        """Ask the live stoppers now. True if the run is stopping."""
        self._referee.poll()
        return self._referee.stopped

    def report(
        self, *, evaluations: int = 0, tokens: int | None = None, cost: float | None = None
    ) -> None:
        """Count work that could not be asked for beforehand, as in another framework's loop."""
        if evaluations:
            self._gate.ledger.begin(evaluations)
            self._gate.claims.correct(self._gate.claims.budgets, Usage(evaluations))
        Frame(self._gates, frame.get().works).charge(*checked_usage(tokens, cost))

    def finish(self, reason: StopReason, explanation: str) -> None:
        """End for the loop's own reason, which outranks the stoppers'. No more work is admitted."""
        self._referee.finish(reason, explanation)


class AsyncRun(DrivenRun):
    """The handle that `async with Supervisor(...)` gives."""

    def __init__(self, kind: str, gates: tuple[Gate, ...], hooks: Sequence[Hook]) -> None:
        super().__init__(kind, gates)
        self._on_iteration = [hook for hook in hooks if hook.event == "on_iteration"]
        self._one_at_a_time = anyio.Lock()

    def work(
        self,
        *,
        evaluations: int = 1,
        tokens: int | None = None,
        cost: float | None = None,
        closing: bool = False,
    ) -> AbstractAsyncContextManager[None]:
        """Guard a piece of paid work. If the policy refuses it, the supervisor's block is left.

        `tokens` and `cost` reserve its worst case, and are what it counts as unless
        `report_usage` inside the block says otherwise. `closing` work, such as a last answer, may
        start after a stop, unless it would pass a token or cost limit.
        """
        return Work(self._gates, evaluations, tokens, cost, closing)

    async def call(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """Call a sync or async function in such a way that a stop can abandon it."""
        with until_cut(self._gates):
            return await as_async(function)(*args, **kwargs)

    async def baseline(self, score: float) -> bool:
        """Set the score to beat, and ask the stoppers. True if the run is stopping."""
        return await self._boundary(self._gate.ledger.baseline(_finite(score)), None)

    async def record(
        self,
        record: Record | None = None,
        *,
        score: float | EllipsisType | None = ...,
        candidates_count: int | None = None,
        view: Callable[[StopperState], StopperState] | None = None,
    ) -> bool:
        """End an iteration: tell the observers, then ask the stoppers. True if the run is stopping.

        Give a `score`, or a loop's own kind of `record`. `view` turns the state into the subclass
        that this loop shows to observers and boundary stoppers.
        """
        if record is None:
            record = self._record_of(score)
        state = self._gate.ledger.iteration(record, candidates_count)
        return await self._boundary(view(state) if view else state, record)

    def _record_of(self, score: float | EllipsisType | None) -> Record:
        last = self.state
        if (
            score is ...
            and last.best_score == -math.inf
            and (leaf := needing(self.policy, "score"))
        ):
            raise ConfigurationError(
                f"{leaf.name} needs score, but the loop records none. "
                "Give record(score=...), or score=None for an iteration that has none."
            )
        score = None if score is ... or score is None else _finite(score)
        accepted = score is not None and score > last.best_score
        return Record(iteration_number=last.iteration + 1, score=score, accepted=accepted)

    async def _boundary(self, state: StopperState, record: Record | None) -> bool:
        with until_cut(self._gates), as_work(self._gates):
            async with self._one_at_a_time:
                if record is not None:
                    candidate_id = record.candidate_id
                    for hook in self._on_iteration:
                        await notify(hook, record=record, candidate_id=candidate_id, state=state)
                await self._referee.ask_at_boundary(state)
        return self._referee.stopped


def abort(run: Run, error: EvolutionError) -> NoReturn:
    """End the run with `error`, from any thread. Other work in flight has a short grace."""
    run._referee.fail(error)
    raise Stopped(run._gate)


async def notify(hook: Hook, **offered: object) -> None:
    args = [offered[name] for name in hook.positional]
    await as_async(hook.function)(*args, **{name: offered[name] for name in hook.keywords})


@contextmanager
def until_cut(gates: tuple[Gate, ...]) -> Iterator[None]:
    """Leave the run's block if its grace, or an enclosing run's, runs out in here."""
    try:
        with gates[-1].referee.cut.guard() as scope:
            yield
    except anyio.get_cancelled_exc_class():
        # Before Python 3.13 a failed asyncio.TaskGroup leaves its task marked as cancelling, and
        # then a scope does not absorb even its own cancellation.
        if not scope.cancel_called or scope_is_cancelled():
            raise
    else:
        if not scope.cancelled_caught:
            return
    raise Stopped(next(gate for gate in gates if gate.referee.cut.pulled))


@contextmanager
def as_work(gates: tuple[Gate, ...]) -> Iterator[None]:
    """Hooks need no admission, but they get the grace that admitted work does."""
    gate, tally = gates[-1], Tally(gates[-1:])
    gate.in_flight.add(tally)
    gate.referee.hooks_running += 1
    try:
        with inside(Frame(gates, (*frame.get().works, tally))):
            yield
    finally:
        gate.referee.hooks_running -= 1
        gate.in_flight.discard(tally)


def _finite(score: float) -> float:
    if not math.isfinite(score):
        raise ConfigurationError(f"a score is a finite number, not {score}")
    return float(score)
