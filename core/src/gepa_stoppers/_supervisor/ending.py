"""Says why a run ended."""

from __future__ import annotations

import math
import threading
from contextvars import ContextVar

import anyio

from .._errors import describe
from .._journal.progress import known_cost
from .._results import Result, StopReason
from .context import gates_left_by
from .gate import Gate

ctrl_c: ContextVar[threading.Event | None] = ContextVar("gepa_stoppers.ctrl_c", default=None)
"""Set by `run_sync`, which delivers Ctrl+C as a cancellation."""


def conclude(gates: tuple[Gate, ...], error: BaseException | None) -> Result:
    """The result of the innermost run, which `error` is leaving."""
    cancelled = isinstance(error, (anyio.get_cancelled_exc_class(), GeneratorExit))
    cut_outside = [gate for gate in gates[:-1] if cancelled and gate.referee.cut.pulled]
    stopped_outside = gates_left_by(error) or cut_outside
    referee = (stopped_outside[0] if stopped_outside else gates[-1]).referee
    pressed = ctrl_c.get()

    interrupted = False
    if error is None and referee.finished:
        reason, explanation = referee.finished
    elif (error is None or stopped_outside) and referee.verdict:
        reason, explanation = StopReason.STOPPER_TRIGGERED, "; ".join(map(str, referee.causes))
        interrupted = referee.verdict.interrupts
    elif error is None:
        reason, explanation = StopReason.COMPLETED, "the loop ran to its end"
    elif isinstance(error, KeyboardInterrupt) or (cancelled and pressed and pressed.is_set()):
        reason, explanation, interrupted = StopReason.KEYBOARD_INTERRUPT, "Ctrl+C", True
    elif cancelled or stopped_outside:
        reason, explanation, interrupted = StopReason.CANCELLED, "cancelled by the caller", True
    else:
        reason, explanation = StopReason.ERROR, describe(error)

    ledger = gates[-1].ledger
    state = ledger.state(ledger.reserved())  # Abandoned calls count as they were reserved.
    return Result(
        stop_reason=reason,
        stopped_by=referee.causes,
        explanation=explanation,
        interrupted=interrupted,
        final_score=state.best_score if state.best_score > -math.inf else None,
        total_iterations=state.iteration,
        total_evaluations=state.total_evaluations,
        total_tokens=state.total_tokens,
        cost=known_cost(state, ledger.priced),
        elapsed_seconds=state.elapsed_seconds,
    )
