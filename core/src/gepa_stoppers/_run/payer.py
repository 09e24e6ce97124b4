"""Which runs a model call belongs to, and the labels that it carries."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import sniffio

from .._calls import CallRefused
from .._errors import ConfigurationError
from .._results import StopReason
from .context import NOWHERE, RunContext, Stopped, current, setting
from .state import Phase, RunState

_FORKED = (
    "a forked process called a model, and the limits of its parent's run cannot see that. "
    "Make the call in a thread, or give the work to an evolution's executor."
)
_ENDED = (
    "this call belongs to a run that has ended, so that run's limit on spend cannot count it. "
    "Wait for the call's thread or task before the run's block ends."
)

labels: ContextVar[Mapping[str, str] | None] = ContextVar("gepa_stoppers.labels", default=None)
calls_are_counted = ContextVar("gepa_stoppers.calls_are_counted", default=False)

_last_guess: ContextVar[tuple[RunState, ...]] = ContextVar("gepa_stoppers.last_guess", default=())
_of_the_main_flow: list[tuple[RunState, ...]] = []
_was_forked_in_a_limit = False


class Payer(NamedTuple):
    context: RunContext
    """The runs that pay, and the work that the call is known to be a part of."""
    has_no_context: bool = False
    """Whether the call comes from a shared worker, so that it may be a part of any work."""
    refusal: BaseException | None = None

    def is_in_work_of(self, run: RunState) -> bool:
        """A call with no context is taken for a part of whatever work is in flight."""
        if self.has_no_context:
            return run.has_work_in_flight
        return any(run in work.runs for work in self.context.works)


def who_pays() -> Payer:
    """The runs that the context names, or for a thread that names none, the main flow's."""
    present = current.get()
    if present.collector is not None:
        return Payer(present)
    if _was_forked_in_a_limit:
        return Payer(NOWHERE, refusal=ConfigurationError(_FORKED))
    live = tuple(each for each in present.runs if each.phase < Phase.ENDED)
    ended = [each for each in present.runs if each not in live]
    # A worker thread keeps the context of whichever work started it, and goes on to serve others.
    is_a_worker = any(work.completed for work in present.works)
    abandoned = [] if is_a_worker else [run for run in ended if not _completed(run)]
    # In the main thread no task loses its context.
    is_unattached = not (live or abandoned or threading.current_thread() is threading.main_thread())
    if is_unattached and all(run.setup.is_main_flow for run in ended):
        if main := _main_flow():
            _last_guess.set(main)
            return Payer(RunContext(main), has_no_context=True)
        # The jobs that a run left in a worker's queue are that run's too.
        ended += _last_guess.get()
        abandoned = [each for each in _last_guess.get() if not _completed(each)]
    if abandoned:
        return Payer(NOWHERE, refusal=Stopped(abandoned[0]))
    if any(run.limited_spend for run in ended) or any(_outlives_a_limit(each) for each in live):
        return Payer(RunContext(live), refusal=CallRefused(_ENDED))
    return Payer(RunContext(live, () if is_a_worker else present.works), is_a_worker and bool(live))


def is_after_a_limit() -> bool:
    """Whether the context names a run that limited spend and has ended."""
    runs = current.get().runs
    return any(run.phase is Phase.ENDED and run.limited_spend for run in runs)


def is_main_flow() -> bool:
    """In the main thread, and in no task but the one that its event loop was started for.

    A server handles each request in another thread or another task.
    """
    if threading.current_thread() is not threading.main_thread():
        return False
    if asyncio._get_running_loop() is not None:
        # anyio finds the root task in the same way, since asyncio has no call for it.
        callbacks = getattr(asyncio.current_task(), "_callbacks", None) or ()
        return any("run_until_complete" in getattr(cb, "__qualname__", "") for cb, _ in callbacks)
    try:
        sniffio.current_async_library()
    except sniffio.AsyncLibraryNotFoundError:
        return True
    lowlevel = sys.modules["trio"].lowlevel
    return bool(lowlevel.current_task().parent_nursery.parent_task is lowlevel.current_root_task())


@contextmanager
def open_to_workers(runs: tuple[RunState, ...]) -> Iterator[None]:
    """For the length of a run of the main flow, lets threads with no context find it."""
    if runs[-1].setup.is_main_flow:
        _of_the_main_flow.append(runs)
    try:
        yield
    finally:
        if runs in _of_the_main_flow:
            _of_the_main_flow.remove(runs)


@contextmanager
def counting_calls(given: Mapping[str, str] | None = None, /) -> Iterator[None]:
    """Say that each model call in this block is made a `ModelCall`, and add labels to them.

    Work that reports no usage here is then known to have cost nothing.
    """
    with setting(calls_are_counted, True), setting(labels, with_labels(given)):
        yield


def with_labels(given: object) -> dict[str, str]:
    """The present labels, and those given."""
    if not isinstance(given, Mapping | None):
        raise ConfigurationError(
            f"labels should map names to texts, not be a {type(given).__name__}"
        )
    for name, value in (given or {}).items():
        if not (name and isinstance(name, str) and isinstance(value, str | int)):
            raise ConfigurationError(f"labels: {name!r} should be a name, with a text as its value")
    return {**(labels.get() or {}), **{name: str(value) for name, value in (given or {}).items()}}


def _main_flow() -> tuple[RunState, ...]:
    open_runs = (each for each in _of_the_main_flow[::-1] if each[-1].phase < Phase.ENDED)
    return next(open_runs, ())


def _completed(run: RunState) -> bool:
    if run.result is None:  # It is ending at this moment.
        return not (run.stop or run.error)
    return run.result.stop_reason is StopReason.COMPLETED


def _outlives_a_limit(run: RunState) -> bool:
    return run.setup.is_after_a_limit and not run.limited_spend


def _after_fork() -> None:
    """A forked child has only copies of its parent's runs."""
    global _was_forked_in_a_limit  # noqa: PLW0603
    around = current.get().runs or (_of_the_main_flow or [()])[-1]
    _was_forked_in_a_limit |= any(each.limited_spend for each in around)
    _of_the_main_flow.clear()
    current.set(NOWHERE)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
