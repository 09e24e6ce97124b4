"""Pays for evaluations: in tasks if they are async or on an executor, and else in threads."""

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
from .._supervisor.sync_run import SyncRun
from .._tasks import Spawn, awaited
from .._threads import Blocking, is_async
from .config import EvolutionConfig
from .data import Data
from .history import Outcome, as_json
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
        sync_run: SyncRun,
        spawn: Spawn,
    ) -> None:
        self._data = data
        self._size = config.max_concurrent_evals
        self._run = run
        self._sync_run = sync_run
        self._tasks = TaskPool(self._size, spawn)
        self._evaluate: Callable[..., Any] = evaluate
        if config.executor is not None:
            self._evaluate = partial(evaluate_on, config.executor, evaluate)
        self._blocking = None if is_async(self._evaluate) else Blocking(evaluate)

    async def evaluate(
        self, components: dict[str, str], rows: deque[int], keep: Callable[[int, Outcome], None]
    ) -> None:
        """Each row's outcome is given to `keep` as soon as it is known."""
        if self._blocking is None:
            await self._tasks.work_through(rows, partial(self._in_task, components), keep)
        else:
            batch = ThreadBatch(rows, partial(self._in_thread, self._blocking, components), keep)
            await batch.run(self._size, quick=self._blocking.is_quick)

    async def _in_task(self, components: dict[str, str], row: int) -> Outcome:
        try:
            async with self._run.work():
                returned = await self._evaluate(dict(components), self._data.examples[row])
                return self._outcome(row, returned)
        except Exception as error:
            return self._failure(error)

    def _in_thread(self, evaluate: Blocking, components: dict[str, str], row: int) -> Outcome:
        try:
            with self._sync_run.work():
                returned = evaluate.timed(dict(components), self._data.examples[row])
                if type(returned) is not float and inspect.isawaitable(returned):
                    returned = self._sync_run.call(awaited, returned)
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
        return Outcome(None, feedback=str(error) if isinstance(error, Failure) else describe(error))


def _score(value: Any) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        raise Failure(f"the score should be a number, not {type(value).__name__}") from None
    raise Failure(f"the score should be finite, not {value}")
