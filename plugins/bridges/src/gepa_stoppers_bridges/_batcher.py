"""Joins evaluations that run at once into batches, for a function that takes one call at a time."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import anyio

from gepa_stoppers import Evaluation, EvolutionError, report_usage

EvaluateBatch = Callable[[dict[str, str], list[Any]], Awaitable[list[Evaluation]]]

_GATHER_SECONDS = 0.005
"""Long enough for evaluations that start together to arrive."""


@dataclass(eq=False)
class _Request:
    candidate: dict[str, str]
    example: Any
    is_batched: bool = False
    answer: Evaluation | None = None


class Batcher:
    """Evaluations take turns. The first sends all that are waiting, and is charged for them.

    If a batch fails, each of its examples is sent alone, so that one bad example fails only itself.
    """

    def __init__(self, evaluate_batch: EvaluateBatch) -> None:
        self._evaluate_batch = evaluate_batch
        # Waiting in a thread, an evaluation would outlive a stop, and then start and be paid for.
        self._turn = anyio.Lock()
        self._waiting: list[_Request] = []

    async def evaluate(self, candidate: dict[str, str], example: Any) -> Evaluation:
        self._waiting.append(request := _Request(candidate, example))
        try:
            async with self._turn:
                if request.answer is not None:
                    report_usage(tokens=0, cost=0)  # Paid for by another, and so not unseen.
                elif not request.is_batched:
                    await self._send_waiting(candidate)
                return request.answer or (await self._evaluate_batch(candidate, [example]))[0]
        finally:
            self._waiting.remove(request)

    async def _send_waiting(self, candidate: dict[str, str]) -> None:
        await anyio.sleep(_GATHER_SECONDS)
        batch = [it for it in self._waiting if it.candidate == candidate and not it.is_batched]
        for request in batch:
            request.is_batched = True
        try:
            answers = await self._evaluate_batch(candidate, [each.example for each in batch])
        except Exception as error:
            if len(batch) == 1 or isinstance(error, EvolutionError):
                raise
        else:
            for request, answer in zip(batch, answers, strict=True):
                request.answer = answer
