"""Which runs, and which pieces of their work, the present code is inside."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from .._calls import CallRecord
from .._errors import ConfigurationError
from .._protocol import NOTHING, Usage
from . import charges
from .state import Phase, RunState

T = TypeVar("T")


class Stopped(BaseException):
    """Unwinds to the block of the run that stopped. Whoever catches it must raise it again."""

    def __init__(self, run: RunState) -> None:
        super().__init__("the run has stopped")
        self._run = run
        run.is_unwinding = True


def runs_left_by(error: BaseException | None) -> list[RunState]:
    if isinstance(error, BaseExceptionGroup):
        return [run for each in error.exceptions for run in runs_left_by(each)]
    return [error._run] if isinstance(error, Stopped) else []


class WorkUsage:
    """What was reported inside one piece of work. For `tokens` and `cost`, None means nothing."""

    runs: tuple[RunState, ...] = ()
    """The runs that admitted it."""
    tokens: int | None = None
    cost: float | None = None
    """NaN if some of it is unknown."""
    refused_by: RunState | None = None
    refused: Usage = NOTHING
    """What the call inside it that was refused had asked for."""
    completed = False
    """Whether it has run to its end, as opposed to being under way, failed or abandoned."""
    elsewhere = False
    """Whether it runs in another process, where nothing in this one counts its calls."""
    is_call_hook = False
    """Whether it stands for the hooks that are told of calls, which are not told of their own."""

    def add_call(self, record: CallRecord) -> None:
        self.tokens = (self.tokens or 0) + record.tokens
        self.cost = (self.cost or 0.0) + (record.cost or 0.0)

    @property
    def usage(self) -> Usage:
        """What is known of its tokens and cost."""
        cost = self.cost or 0.0
        return Usage(0, self.tokens or 0, 0.0 if math.isnan(cost) else cost)


class Collector(WorkUsage):
    """In an executor's worker, the work whose usage and calls are sent back to its run."""

    def __init__(self) -> None:
        self.calls: list[CallRecord] = []

    def add_call(self, record: CallRecord) -> None:
        self.calls.append(record)


class RunContext(NamedTuple):
    """The runs and the pieces of work around some code, each from the outermost inwards."""

    runs: tuple[RunState, ...] = ()
    works: tuple[WorkUsage, ...] = ()

    @property
    def collector(self) -> Collector | None:
        return self.works[0] if self.works and isinstance(self.works[0], Collector) else None

    @property
    def is_in_a_call_hook(self) -> bool:
        return any(work.is_call_hook for work in self.works)

    def charge(self, tokens: int | None, cost: float | None, *, estimated: bool = False) -> None:
        for work in self.works:
            if tokens is not None:
                work.tokens = (work.tokens or 0) + tokens
            if cost is not None:
                work.cost = (work.cost or 0.0) + cost
        known = None if cost is None else not math.isnan(cost)
        spent = Usage(0, tokens or 0, cost if cost and known else 0.0)
        for run in self.runs:
            charges.charge(run, spent, works=self.works, priced=known, estimated=estimated)


NOWHERE = RunContext()
current: ContextVar[RunContext] = ContextVar("gepa_stoppers.context", default=NOWHERE)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    before = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        # Not `reset`: a generator may be closed in another context, or after others have begun.
        if variable.get() is value:
            variable.set(before)


def inside(new: RunContext) -> AbstractContextManager[None]:
    return setting(current, new)


def enclosing_context() -> RunContext:
    """A task may outlive the run that it was started in. Abandoned work stays bound by its run."""
    present = current.get()
    if present.works:
        return present
    return RunContext(tuple(each for each in present.runs if each.phase < Phase.ENDED))


def refuse_to_block_a_run(what: str) -> None:
    runs = current.get().runs
    if any(run.phase < Phase.ENDED and run.loop.is_current for run in runs):
        raise blocking_error(what)


def blocking_error(what: str) -> ConfigurationError:
    return ConfigurationError(
        f"{what} inside an async function would block the run around it. Use await instead."
    )
