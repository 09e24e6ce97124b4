"""Pays for evaluations, in tasks or, where they block and the policy allows, in threads alone."""

from __future__ import annotations

import inspect
import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from .._errors import ConfigurationError, JournalError, describe
from .._supervisor.context import report_usage
from .._supervisor.run import AsyncRun, abort
from .._supervisor.sync_run import SyncRun, admits_in_threads, for_threads
from .._tasks import Spawn, awaited
from .._threads import Blocking, as_async
from .config import EvolutionConfig
from .data import Data
from .first_failure import FirstFailure
from .outcome import Outcome, as_json
from .remote import ExecutorError, Failure, evaluate_on
from .task import Evaluate, Evaluation
from .task_pool import TaskPool
from .thread_batch import ThreadBatch

FATAL = (ConfigurationError, JournalError, ExecutorError)
"""Errors that are about the run, wherever they are raised, and not about one candidate."""


class Crew:
    def __init__(
        self,
        evaluate: Evaluate,
        data: Data,
        config: EvolutionConfig,
        run: AsyncRun,
        spawn: Spawn,
    ) -> None:
        self._data = data
        self._size = config.max_concurrent_evals
        self._run = run
        self._sync_run: SyncRun | None = None
        self._spawn = spawn
        self._first_failure = FirstFailure("evaluate")
        self._in_threads = admits_in_threads(run)
        self._tasks = TaskPool(self._size, spawn)
        executor = config.executor
        self._evaluate = as_async(
            evaluate if executor is None else partial(evaluate_on, executor, evaluate)
        )

    async def evaluate(
        self, components: dict[str, str], rows: deque[int], keep: Callable[[int, Outcome], None]
    ) -> None:
        """Each row's outcome is given to `keep` as soon as it is known."""
        if isinstance(evaluate := self._evaluate, Blocking) and self._in_threads:
            self._sync_run = self._sync_run or await for_threads(self._run, self._spawn)
            perform = partial(self._in_thread, self._sync_run, evaluate, components)
            await ThreadBatch(rows, perform, keep).run(self._size, quick=evaluate.is_quick)
        else:
            await self._tasks.work_through(rows, partial(self._in_task, components), keep)

    async def _in_task(self, components: dict[str, str], row: int) -> Outcome:
        try:
            async with self._run.work():
                returned = await self._evaluate(dict(components), self._data.examples[row])
                return self._outcome(row, returned)
        except Exception as error:
            return self._failure(error)

    def _in_thread(
        self,
        run: SyncRun,
        evaluate: Blocking,
        components: dict[str, str],
        row: int,
        call_up: Callable[[], None],
    ) -> Outcome:
        try:
            with run.work():
                call_up()
                returned = evaluate.timed(dict(components), self._data.examples[row])
                if type(returned) is not float and inspect.isawaitable(returned):
                    self._in_threads = False  # It is async at heart, and tasks suit that better.
                    returned = run.call(awaited, returned)
                return self._outcome(row, returned)
        except Exception as error:
            return self._failure(error)

    def _outcome(self, row: int, returned: Any) -> Outcome:
        if not isinstance(returned, Evaluation):
            return Outcome(_score(returned))
        report_usage(tokens=returned.tokens, cost=returned.cost)
        score = _score(returned.score)
        if row not in self._data.train_rows:  # The proposer sees training rows only.
            return Outcome(score)
        return Outcome(score, returned.output, returned.feedback, as_json(returned.trace))

    def _failure(self, error: Exception) -> Outcome:
        if isinstance(error, FATAL):
            abort(self._run, error)
        cause = str(error) if isinstance(error, Failure) else describe(error)
        self._first_failure.warn(cause, error)
        return Outcome(None, feedback=cause)


def _score(value: Any) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        raise Failure(f"the score should be a number, not {type(value).__name__}") from None
    raise Failure(f"the score should be finite, not {value}")
