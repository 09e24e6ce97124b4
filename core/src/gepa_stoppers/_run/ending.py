"""Says why a run ended."""

from __future__ import annotations

import contextlib
import math
import threading
from contextvars import ContextVar
from dataclasses import replace

import anyio

from .._errors import EvolutionError, describe
from .._protocol import StopperState
from .._results import Result, StopReason
from .context import runs_left_by
from .counters import Counters
from .decision import Stop, with_final_totals
from .state import Phase, RunState

ctrl_c: ContextVar[threading.Event | None] = ContextVar("gepa_stoppers.ctrl_c", default=None)
"""Set by `run_sync`, which delivers Ctrl+C as a cancellation."""


def conclude(runs: tuple[RunState, ...], error: BaseException | None) -> Result:
    """The result of the innermost run, which `error` is leaving."""
    *enclosing, own = runs
    cancelled = isinstance(error, (anyio.get_cancelled_exc_class(), GeneratorExit))
    cut_outside = [run for run in enclosing if cancelled and run.phase >= Phase.CUT_OFF]
    stopped_outside = runs_left_by(error) or cut_outside
    stop, pressed = _final_stop(stopped_outside[0] if stopped_outside else own), ctrl_c.get()

    interrupted = False
    if error is None and own.finished:
        reason, explanation = own.finished
    elif (error is None or stopped_outside) and stop:
        reason, explanation = StopReason.STOPPER_TRIGGERED, stop.explanation
        interrupted = stop.interrupts
    elif error is None:
        reason, explanation = StopReason.COMPLETED, "the loop ran to its end"
    elif isinstance(error, KeyboardInterrupt) or (cancelled and pressed and pressed.is_set()):
        reason, explanation, interrupted = StopReason.KEYBOARD_INTERRUPT, "Ctrl+C", True
    elif cancelled or stopped_outside:
        reason, explanation, interrupted = StopReason.CANCELLED, "cancelled by the caller", True
    else:
        reason, explanation = StopReason.ERROR, describe(error)
    return replace(
        totals(own.ledger.counters.at_the_end(), own.ledger.seconds()),
        stop_reason=reason,
        stopped_by=stop.causes if stop else (),
        explanation=explanation,
        interrupted=interrupted,
    )


def totals(counters: Counters, seconds: float) -> Result:
    state = counters.state(seconds)
    return replace(result_at(state, cost=counters.total_cost), reserved_cost=state.reserved_cost)


def result_at(state: StopperState, *, cost: float | None) -> Result:
    return Result(
        final_score=state.best_score if state.best_score > -math.inf else None,
        total_iterations=state.iteration,
        total_evaluations=state.total_evaluations,
        total_tokens=state.total_tokens,
        cost=cost,
        estimated_cost=state.estimated_cost,
        elapsed_seconds=state.elapsed_seconds,
    )


def _final_stop(run: RunState) -> Stop | None:
    if run.stop is not None:
        with contextlib.suppress(EvolutionError):  # What the stoppers said at the time will do.
            final = run.ledger.counters.at_the_end().state(run.ledger.seconds())
            return with_final_totals(run.stop, final)
    return run.stop
