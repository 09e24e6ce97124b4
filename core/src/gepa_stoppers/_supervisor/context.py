"""Which runs, and which pieces of their work, the present code is inside."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .._errors import ConfigurationError
from .gate import Gate


class Stopped(BaseException):
    """Unwinds to the block of the run that stopped. Whoever catches it must raise it again."""

    def __init__(self, gate: Gate) -> None:
        super().__init__("the run has stopped")
        self._gate = gate


def gates_left_by(error: BaseException | None) -> list[Gate]:
    if isinstance(error, BaseExceptionGroup):
        return [gate for each in error.exceptions for gate in gates_left_by(each)]
    return [error._gate] if isinstance(error, Stopped) else []


class Tally:
    """The usage that was reported inside one piece of work. None means that none was."""

    tokens: int | None = None
    cost: float | None = None
    refused_by: Gate | None = None

    def __init__(self, gates: tuple[Gate, ...] = ()) -> None:
        self.gates = gates


@dataclass(slots=True)
class Frame:
    """Both run from the outermost to the innermost."""

    gates: tuple[Gate, ...] = ()
    works: tuple[Tally, ...] = ()

    def charge(self, tokens: int | None, cost: float | None) -> None:
        for work in self.works:
            if tokens is not None:
                work.tokens = (work.tokens or 0) + tokens
            if cost is not None:
                work.cost = (work.cost or 0.0) + cost
        for gate in self.gates:
            gate.charge(tokens, cost)


frame: ContextVar[Frame] = ContextVar("gepa_stoppers.frame", default=Frame())  # noqa: B039


@contextmanager
def inside(new: Frame) -> Iterator[None]:
    token = frame.set(new)
    try:
        yield
    finally:
        frame.reset(token)


def enclosing_frame() -> Frame:
    """A task may outlive the run that it was started in. Abandoned work stays bound by its run."""
    present = frame.get()
    if present.works:
        return present
    return Frame(tuple(gate for gate in present.gates if gate.loop.running))


def report_usage(*, tokens: int | None = None, cost: float | None = None) -> None:
    """Charge tokens and US dollars to the current run and those around it.

    Outside a run this does nothing, and a thread that you start is outside unless it is given the
    context, as by `asyncio.to_thread`. A cost that is not finite makes the total unknown.
    """
    tokens, cost = checked_usage(tokens, cost)
    if tokens is not None or cost is not None:
        frame.get().charge(tokens, cost)


def checked_usage(tokens: Any, cost: Any) -> tuple[int | None, float | None]:
    try:
        if isinstance(tokens, bool) or isinstance(cost, bool):
            raise TypeError
        count = None if tokens is None else operator.index(tokens)
        dollars = None
        if cost is not None:
            dollars = float(cost) if math.isfinite(cost) else math.nan
        if (count or 0) < 0 or (dollars or 0) < 0:
            raise TypeError
    except TypeError:
        raise ConfigurationError(
            "usage is a whole number of tokens and a cost in dollars, neither negative, "
            f"not tokens={tokens!r}, cost={cost!r}"
        ) from None
    return count, dollars


def refuse_to_block_a_run(what: str) -> None:
    if any(gate.loop.running and gate.loop.is_current for gate in frame.get().gates):
        raise ConfigurationError(
            f"{what} inside an async function would block the run around it. Use await instead."
        )
