"""Runs one evaluation on a `concurrent.futures.Executor`."""

from __future__ import annotations

import inspect
import pickle
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import sniffio

from .._concurrency.tasks import awaited
from .._concurrency.threads import context_for_threads, result_of
from .._errors import ConfigurationError, describe
from .._run import collecting_usage
from .._run_sync import run_sync
from .failures import ExecutorError, error_of_the_run, is_failure
from .task import Evaluate, Failure


class _Report(NamedTuple):
    returned: object
    error: Exception | None
    report_usage: Callable[[], None]


async def evaluate_on(
    executor: Executor, evaluate: Evaluate, candidate: dict[str, str], example: object
) -> object:
    if isinstance(executor, ThreadPoolExecutor):  # Still in this process, so calls can reserve.
        with _blaming_the_executor():
            future = executor.submit(
                context_for_threads().run, _to_completion, evaluate, candidate, example
            )
        return await result_of(future)
    # Dask runs equal calls once, and may answer a retry with the failure that it remembers.
    unique = uuid.uuid4().hex
    with _blaming_the_executor():
        report = await result_of(executor.submit(_elsewhere, evaluate, candidate, example, unique))
    report.report_usage()
    if report.error is not None:
        raise report.error
    return report.returned


@contextmanager
def _blaming_the_executor() -> Iterator[None]:
    try:
        yield
    except (pickle.PickleError, TypeError, AttributeError) as error:  # pickle raises all three.
        raise ConfigurationError(
            "executor: evaluate, its examples and its results must all be picklable "
            f"({describe(error)})"
        ) from error
    except (RuntimeError, CancelledError) as error:
        raise ExecutorError(
            f"the executor failed with {describe(error)}. With a run_dir, running again resumes."
        ) from error


def _elsewhere(
    evaluate: Evaluate, candidate: dict[str, str], example: object, _unique: str
) -> _Report:
    """The run is in another process, so usage is collected here and sent back."""
    sniffio.thread_local.name = None  # A worker that was forked under trio believes it still is.
    with collecting_usage() as collected:
        try:
            returned, error = _to_completion(evaluate, candidate, example), None
        except BaseException as raised:
            if not is_failure(raised):
                raise
            # Many exceptions cannot be unpickled, and one such would break a whole process pool.
            fatal, returned = error_of_the_run(raised), None
            error = ConfigurationError(str(fatal)) if fatal else Failure(describe(raised))
    return _Report(returned, error, collected().report)


def _to_completion(evaluate: Evaluate, candidate: dict[str, str], example: object) -> object:
    result = evaluate(candidate, example)
    return run_sync(awaited(result)) if inspect.isawaitable(result) else result
