"""Runs one evaluation on a `concurrent.futures.Executor`."""

from __future__ import annotations

import inspect
import uuid
from collections.abc import Awaitable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

from .._errors import ConfigurationError, describe
from .._run_sync import run_sync
from .._supervisor.context import Frame, Tally, inside, report_usage
from .._threads import in_this_context, result_of
from .task import Evaluate


class Failure(Exception):
    """A failed evaluation whose message is already the feedback to give."""


class _Report(NamedTuple):
    returned: object
    error: Exception | None
    tokens: int | None
    cost: float | None


async def evaluate_on(
    executor: Executor, evaluate: Evaluate, candidate: dict[str, str], example: object
) -> object:
    if isinstance(executor, ThreadPoolExecutor):  # Still in this process, so calls can reserve.
        job = in_this_context(_to_completion, evaluate, candidate, example)
        return await result_of(executor.submit(job))
    # Dask takes equal calls for one task, so a failed evaluation would never be tried again.
    future = executor.submit(_elsewhere, evaluate, _Opaque(candidate, example), uuid.uuid4().hex)
    report = await result_of(future)
    report_usage(tokens=report.tokens, cost=report.cost)
    if report.error is not None:
        raise report.error
    return report.returned


class _Opaque:
    """Dask looks inside containers, and would run a tuple that starts with a callable."""

    def __init__(self, candidate: dict[str, str], example: object) -> None:
        self.candidate = candidate
        self.example = example


def _elsewhere(evaluate: Evaluate, job: _Opaque, _unique: str) -> _Report:
    """The run is in another process, so usage is collected here and sent back."""
    tally = Tally()
    with inside(Frame(works=(tally,))):
        try:
            returned, error = _to_completion(evaluate, job.candidate, job.example), None
        except Exception as raised:
            # Many exceptions cannot be unpickled, and one such would break a whole process pool.
            fatal = isinstance(raised, ConfigurationError)
            returned = None
            error = ConfigurationError(str(raised)) if fatal else Failure(describe(raised))
    return _Report(returned, error, tally.tokens, tally.cost)


def _to_completion(evaluate: Evaluate, candidate: dict[str, str], example: object) -> object:
    async def awaited(result: Awaitable[Any]) -> Any:
        return await result

    result = evaluate(candidate, example)
    return run_sync(awaited(result)) if inspect.isawaitable(result) else result
