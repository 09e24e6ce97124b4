"""A gepa adapter as a task for `evolve`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import anyio
from gepa.core.adapter import EvaluationBatch
from gepa.lm import LM
from gepa.strategies.instruction_proposal import InstructionProposalSignature

from gepa_stoppers import (
    ConfigurationError,
    Evaluation,
    EvolutionError,
    Number,
    Trial,
    report_usage,
    validated,
)

from ._meter import HostMeter

_BY_EXAMPLE = ("outputs", "scores", "trajectories", "objective_scores")
"""The fields of an `EvaluationBatch` that have an item for each example."""
_EvaluateBatch = Callable[[dict[str, str], list[Any]], Awaitable[list[Evaluation]]]

_GATHER_SECONDS = 0.005
"""Long enough for evaluations that start together to arrive."""


class AdapterTask:
    """A gepa adapter, as a task for `evolve`.

    Proposals come from the adapter's `propose_new_texts`, or else from gepa's own prompt and
    `reflection_lm`. As under gepa, the adapter gets one batch at a time, which holds the examples
    that are evaluated at once. One that is `thread_safe` gets each of them in a thread of its own.
    """

    @validated
    def __init__(
        self,
        adapter: Any,
        seed_candidate: Mapping[str, str],
        *,
        reflection_lm: Callable[[Any], str] | str | None = None,
        perfect_score: Number | None = 1.0,
        thread_safe: bool = False,
    ) -> None:
        for method in ("evaluate", "make_reflective_dataset"):
            if not callable(getattr(adapter, method, None)):
                raise ConfigurationError(f"AdapterTask: the adapter has no {method} method")
        if (getattr(adapter, "propose_new_texts", None) is None) == (reflection_lm is None):
            raise ConfigurationError(
                "AdapterTask: give reflection_lm or an adapter with propose_new_texts, but not both"
            )
        if isinstance(reflection_lm, str) and not find_spec("litellm"):
            raise ConfigurationError(
                f"AdapterTask: gepa calls {reflection_lm} through LiteLLM: pip install litellm"
            )
        self.components = dict(seed_candidate)
        self.perfect_score = perfect_score
        self._adapter = adapter
        self._reflection_lm = reflection_lm
        self._meter = HostMeter()
        self._batcher = None if thread_safe else _Batcher(self._evaluate_batch)

    async def evaluate(self, candidate: dict[str, str], example: Any) -> Evaluation:
        if self._batcher is not None:
            return await self._batcher.evaluate(candidate, example)
        return (await self._evaluate_batch(candidate, [example]))[0]

    def propose(self, component: str, candidate: dict[str, str], trials: list[Trial]) -> str:
        records = [record for trial in trials for record in (trial.trace or {}).get(component, ())]
        if not records:
            causes = "".join(sorted({f" ({each.feedback})" for each in trials if each.feedback}))
            raise LookupError(f"the adapter made no reflective records for {component}{causes}")
        with self._meter:
            return self._reflect(component, candidate, records)

    def _reflect(self, component: str, candidate: dict[str, str], records: list[Any]) -> str:
        if (lm := self._reflection_lm) is None:
            texts = self._adapter.propose_new_texts(candidate, {component: records}, [component])
            return str(texts.get(component, ""))
        inputs = {"current_instruction_doc": candidate[component], "dataset_with_feedback": records}
        reflect: Any = LM(lm) if isinstance(lm, str) else lm
        return InstructionProposalSignature.run(reflect, inputs)["new_instruction"]

    async def _evaluate_batch(
        self, candidate: dict[str, str], batch: list[Any]
    ) -> list[Evaluation]:
        def evaluate() -> list[Evaluation]:
            results = self._adapter.evaluate(batch, candidate, capture_traces=True)
            return [self._evaluation(candidate, each) for each in _split(results, len(batch))]

        answers: list[Evaluation] = await self._meter.call(evaluate, kind="gepa adapter")
        return answers

    def _evaluation(self, candidate: dict[str, str], result: Any) -> Evaluation:
        """Trajectories need not survive JSON, so the records are made from them at once."""
        records, feedback = {}, None
        for component in candidate:  # Some adapters take only one.
            try:
                made = self._adapter.make_reflective_dataset(candidate, result, [component])
                records[component] = list(made.get(component, ()))
            except Exception as error:  # DSPy's raises for a predictor that this example missed.
                feedback = f"{type(error).__name__}: {error}"
        return Evaluation(result.scores[0], result.outputs[0], feedback, records)


def _split(results: Any, count: int) -> list[Any]:
    """A batch of one for each example."""
    if count == 1:
        return [results]
    given = {name: items for name in _BY_EXAMPLE if (items := getattr(results, name, None))}
    if any(len(items) != count for items in given.values()):  # DSPy's leaves out what failed.
        raise ValueError("the adapter's results can't be matched to its examples")
    rows: list[Any] = [
        {name: [items[row]] for name, items in given.items()} for row in range(count)
    ]
    return [EvaluationBatch(**row) for row in rows]


@dataclass(eq=False)
class _Request:
    candidate: dict[str, str]
    example: Any
    is_batched: bool = False
    answer: Evaluation | None = None


class _Batcher:
    """Joins evaluations that run at once into batches, for an adapter that takes one at a time.

    Evaluations take turns. The first sends all that are waiting, and is charged for them.
    If a batch fails, each of its examples is sent alone, so that one bad example fails only itself.
    """

    def __init__(self, evaluate_batch: _EvaluateBatch) -> None:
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
