"""Scores each contender on each example under a run's policy, and pays for each pair once."""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import anyio

from gepa_stoppers import (
    AsyncRun,
    ConfigurationError,
    JournalError,
    StopperError,
    Supervisor,
    as_evaluation,
    report_usage,
)


class Scored(NamedTuple):
    score: float
    cost: float | None
    tokens: int | None = None
    settings: str | None = None


@dataclass
class Contender:
    name: str
    task: Any
    components: dict[str, str]
    keys: list[str]
    """For each example, what its result is kept under."""
    settings: str
    """A hash of the run file's `task`."""
    is_variant: bool
    """A `--vs` may change what `keys` leave out, so it shares scores only with equal settings."""
    scores: dict[int, Scored] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)

    @property
    def unscored(self) -> list[int]:
        return [row for row in range(len(self.keys)) if row not in self.scores]

    @property
    def mostly_failed(self) -> bool:
        return 2 * len(self.failures) > len(self.keys)

    def key(self, row: int, *, of_variant: bool) -> str:
        return f"{self.keys[row]} {self.settings}" if of_variant else self.keys[row]

    def recall(self, run: AsyncRun, row: int) -> Scored | None:
        for of_variant in (True, False):
            if (kept := run.recall(self.key(row, of_variant=of_variant))) is not None:
                scored = Scored(*kept)
                return scored if scored.settings == self.settings or not self.is_variant else None
        return None


async def score_all(
    run: AsyncRun, contenders: Sequence[Contender], examples: Sequence[Any], at_once: int
) -> None:
    for contender in contenders:  # First, so that a stop loses no score that was kept.
        for row in contender.unscored:
            if scored := contender.recall(run, row):
                contender.scores[row] = scored
    for contender in contenders:
        if contender.unscored:
            peers = [each for each in contenders if each.task is contender.task]
            await _Scoring(run, contender, peers, examples).finish(at_once)
            await run.record(score=None)  # For stoppers that are asked between iterations.


class _Scoring:
    """One contender's turn. A failure is not kept, so the next attempt tries it again."""

    def __init__(
        self, run: AsyncRun, contender: Contender, peers: list[Contender], examples: Sequence[Any]
    ) -> None:
        self._run = run
        self._contender = contender
        self._peers = peers
        self._examples = examples
        self._rows = deque(contender.unscored)
        self._fatal: Exception | None = None

    async def finish(self, at_once: int) -> None:
        """Under a spend limit, each evaluation reserves what one usually takes.

        Until that is known, they run one at a time.
        """
        limited = self._run.needs & {"tokens", "cost"}
        while self._has_more and not limited <= self._usual_usage().keys():
            await self._score_next({})
        usual = self._usual_usage() if limited else {}

        async def work() -> None:
            while self._has_more:
                await self._score_next(usual)

        async with anyio.create_task_group() as workers:
            for _ in range(min(at_once, len(self._rows))):
                workers.start_soon(work)
        if self._fatal:
            raise self._fatal

    @property
    def _has_more(self) -> bool:
        return bool(self._rows) and not (self._fatal or self._contender.mostly_failed)

    def _usual_usage(self) -> dict[str, Any]:
        known = [scored for each in self._peers for scored in each.scores.values()]
        costs = [each.cost for each in known if each.cost is not None]
        tokens = [each.tokens for each in known if each.tokens is not None]
        usage = {"cost": statistics.fmean(costs)} if costs else {}
        return usage | ({"tokens": round(statistics.fmean(tokens))} if tokens else {})

    async def _score_next(self, reserved: dict[str, Any]) -> None:
        contender, row = self._contender, self._rows.popleft()
        key = contender.key(row, of_variant=contender.is_variant)
        try:
            kept = await self._run.once(key, self._evaluate, row, **reserved)
        except (ConfigurationError, JournalError, StopperError) as error:
            self._fatal = error  # Raised once the others have ended, and are kept.
        except Exception as error:
            contender.failures[row] = f"{type(error).__name__}: {error}"
        else:
            contender.scores[row] = Scored(*kept)

    async def _evaluate(self, row: int) -> Scored:
        task, components = self._contender.task, dict(self._contender.components)
        # In a run of its own, which tells what this one pair costs.
        async with Supervisor(kind="evaluation", counts_calls_as=None) as own:
            try:
                answer = await own.call(task.evaluate, components, self._examples[row])
            except SystemExit as error:  # As in code that a model wrote. It fails this example.
                raise RuntimeError(f"the task called sys.exit({error.code!r})") from None
            evaluation = as_evaluation(answer)
            report_usage(tokens=evaluation.tokens, cost=evaluation.cost)
        assert own.result is not None
        settings = self._contender.settings
        return Scored(evaluation.score, own.result.cost, own.result.total_tokens, settings)
