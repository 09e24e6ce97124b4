"""Where model calls are intercepted, and which run an intercepted call belongs to."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Any, NamedTuple, Self

from .._errors import ConfigurationError
from .._results import StopReason
from .active import ActiveRun, Phase
from .admission import Admission
from .context import Frame, Stopped, enclosing_frame, frame


class Metering:
    """A block in which something intercepts every model call, and makes it as a `ModelCall`.

    Inside it, work that reports no usage is known to have cost nothing. A subclass begins to
    intercept in `install`. `uninstall` follows when the block ends, unless a run in it was
    stopped. Then it follows when the last thread or task that was started in the block has gone,
    so that work which the stop abandoned is still refused.
    """

    def install(self) -> None:
        raise NotImplementedError

    def uninstall(self) -> None:
        """May be called in any thread."""
        raise NotImplementedError

    @staticmethod
    def is_active() -> bool:
        """Whether the present code is inside one."""
        return bool(_meterings())

    def __enter__(self) -> Self:
        self.install()
        scope = _Scope(self, _scopes.get())
        if around := enclosing_frame().admissions:
            scope.runs[around] = None
        _open[scope] = None
        _scopes.set((*scope.outside, scope))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        scope = next(each for each in (*_scopes.get()[::-1], *_open) if each.metering is self)
        del _open[scope]
        if scope in _scopes.get():
            _scopes.set(scope.outside)
        stopping = any(each.run.phase > Phase.RUNNING for chain in scope.runs for each in chain)
        if error is None and not (scope.saw_a_stop or stopping):
            scope.release()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *error: Any) -> None:
        self.__exit__(*error)


class _Scope:
    """One entry into a `Metering`. Once that is left, only copies of its context hold this."""

    def __init__(self, metering: Metering, outside: tuple[_Scope, ...]) -> None:
        self.metering = metering
        self.outside = outside
        self.runs: dict[tuple[Admission, ...], None] = {}
        """For each open run in or around the block, its admission after those of its ancestors."""
        self.saw_a_stop = False
        self.release = weakref.finalize(self, metering.uninstall)


_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("gepa_stoppers.scopes", default=())
_open: dict[_Scope, None] = {}
_last_payer: ContextVar[tuple[weakref.ref[_Scope], tuple[Admission, ...]] | None] = ContextVar(
    "gepa_stoppers.last_payer", default=None
)
"""In a worker that has no context of a run's: the runs that paid for its last call."""


class Place(NamedTuple):
    """Where an intercepted call belongs."""

    frame: Frame
    meterings: tuple[Metering, ...]
    """From the outermost to the innermost."""
    lost: bool
    """Whether the call had no context, so that it may be a part of any work in flight."""


def _meterings() -> tuple[Metering, ...]:
    return tuple(scope.metering for scope in _scopes.get() if scope.release.alive)


@contextmanager
def known_to_meters(admissions: tuple[Admission, ...]) -> Iterator[None]:
    """For the length of a run, lets calls that have lost their context find it."""
    for scope in _scopes.get():
        scope.runs[admissions] = None
    try:
        yield
    finally:
        for scope in list(_open):
            if admissions in scope.runs:
                del scope.runs[admissions]
                scope.saw_a_stop |= not _completed(admissions[-1].run)


def place_of_call() -> Place | None:
    """None if the present code is in no metered run. Work that a stop abandoned gets `Stopped`."""
    present, meterings = frame.get(), _meterings()
    # A worker thread keeps the context of whichever work started it, and goes on to serve others.
    if any(work.completed for work in present.works):
        return _place_of_lost_call()
    if meterings:
        _refuse_if_abandoned(present.admissions)
    if live := tuple(each for each in present.admissions if each.run.phase < Phase.ENDED):
        return Place(Frame(live, present.works), meterings, lost=False) if meterings else None
    return _place_of_lost_call()


def _place_of_lost_call() -> Place | None:
    """The innermost run that all the open ones are a part of."""
    found = {
        chain: scope
        for scope in list(_open)
        for chain in list(scope.runs)
        if chain[-1].run.phase < Phase.ENDED
    }
    if inherited := [chain for chain in found if chain[-1].run.pid != os.getpid()]:
        if any(each.run.limited_spend for chain in inherited for each in chain):
            raise ConfigurationError(
                "a forked process called a model, and the limits of its parent's run cannot see "
                "that. Make the call in a thread, or run the program under `gepa-stoppers exec`."
            )
        found = {chain: scope for chain, scope in found.items() if chain not in inherited}
    if not found:
        # The jobs that a stopped run left in a worker's queue are abandoned work too.
        if (payer := _last_payer.get()) and payer[0]() is not None:
            _refuse_if_abandoned(payer[1])
        return None
    parents = {chain[:length] for chain in found for length in range(1, len(chain))}
    levels = zip(*(chain for chain in found if chain not in parents), strict=False)
    if not (shared := tuple(each[0] for each in takewhile(lambda it: len(set(it)) == 1, levels))):
        raise ConfigurationError(
            "a model was called outside any run while several runs were open, so it is not known "
            "which should pay. Start its thread inside its run, or give it the run's context with "
            "contextvars.copy_context().run."
        )
    scope = found.get(shared) or next(iter(found.values()))
    _last_payer.set((weakref.ref(scope), shared))
    meterings = tuple(each.metering for each in (*scope.outside, scope))
    return Place(Frame(shared), meterings, lost=True)


def _refuse_if_abandoned(admissions: tuple[Admission, ...]) -> None:
    for run in (each.run for each in admissions):
        if run.phase is Phase.ENDED and not _completed(run):
            raise Stopped(run)


def _completed(run: ActiveRun) -> bool:
    return run.result is not None and run.result.stop_reason is StopReason.COMPLETED
