"""Has threads and pool jobs carry their caller's context, so that their calls are its work."""

from __future__ import annotations

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from gepa_stoppers import Stopped

from .. import _scope
from .patching import Patch


def thread_patches(threading: Any) -> Iterator[Patch]:
    def start(original: Any, thread: Any, args: Any, kwargs: Any) -> None:
        if _scope.current.get() and thread is not None and thread.ident is None:
            thread.run = partial(_run_in, _callers_context(), thread, thread.run)
        original(*args, **kwargs)

    yield Patch(threading.Thread, "start", start)


def executor_patches(futures: Any) -> Iterator[Patch]:
    def submit(original: Any, _: object, args: Any, kwargs: Any) -> Any:
        if not _scope.current.get():
            return original(*args, **kwargs)
        # A worker that this starts will serve other callers too, so it gets no context of its own.
        return contextvars.Context().run(original, _callers_context().run, *args, **kwargs)

    yield Patch(futures.ThreadPoolExecutor, "submit", submit)


def thread_pool_patches(pool: Any) -> Iterator[Patch]:
    """A worker of `multiprocessing`'s ThreadPool would die of `Stopped`, and its map would hang."""

    def process(original: Any, _: object, args: Any, kwargs: Any) -> Any:
        jobs, results, *rest = kwargs["args"]
        jobs = SimpleNamespace(get=partial(_get_job, jobs))
        results = SimpleNamespace(put=partial(_put_result, results))
        return original(*args, **kwargs | {"args": (jobs, results, *rest)})

    yield Patch(pool.ThreadPool, "Process", process)


def _callers_context() -> contextvars.Context:
    context = contextvars.copy_context()
    if sniffio := sys.modules.get("sniffio"):  # The new thread is not in the caller's event loop.
        context.run(sniffio.current_async_library_cvar.set, None)
    return context


def _run_in(context: contextvars.Context, thread: Any, run: Callable[[], object]) -> None:
    del thread.run  # Or a thread that has ended would still hold the context.
    with contextlib.suppress(Stopped):  # The run's result says why, and a traceback would not.
        context.run(run)


class _StopInAJob(Exception):
    """Carries `Stopped` through a worker that catches nothing but an `Exception`."""


def _get_job(jobs: Any) -> Any:
    def call(function: Any, /, *args: object, **kwargs: object) -> object:
        try:
            return function(*args, **kwargs)
        except Stopped as stop:
            raise _StopInAJob from stop

    if (job := jobs.get()) is None:
        return None
    *place, function, args, kwargs = job
    return *place, call, (function, *args), kwargs


def _put_result(results: Any, result: Any) -> None:
    *place, (_, value) = result
    results.put((*place, (False, value.__cause__)) if isinstance(value, _StopInAJob) else result)
