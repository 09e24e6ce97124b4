from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import anyio
from gepa.strategies.instruction_proposal import InstructionProposalSignature

from gepa_stoppers import ConfigurationError, Evaluation, Trial, validated

from ._meter import HostMeter


class AdapterTask:
    """A gepa adapter, as a task for `evolve`.

    Proposals come from the adapter's `propose_new_texts`, or else from gepa's own prompt and
    `reflection_lm`. Examples go to the adapter one at a time, unless it is `thread_safe`.
    """

    @validated
    def __init__(
        self,
        adapter: Any,
        seed_candidate: Mapping[str, str],
        *,
        reflection_lm: Callable[[Any], str] | None = None,
        thread_safe: bool = False,
    ) -> None:
        for method in ("evaluate", "make_reflective_dataset"):
            if not callable(getattr(adapter, method, None)):
                raise ConfigurationError(f"AdapterTask: the adapter has no {method} method")
        if (getattr(adapter, "propose_new_texts", None) is None) == (reflection_lm is None):
            raise ConfigurationError(
                "AdapterTask: give reflection_lm or an adapter with propose_new_texts, but not both"
            )
        self.components = dict(seed_candidate)
        self._adapter = adapter
        self._reflection_lm = reflection_lm
        self._meter = HostMeter()
        # Waiting in a thread, an evaluation would outlive a stop, and then start and be paid for.
        self._turn = nullcontext() if thread_safe else anyio.Lock()

    async def evaluate(self, candidate: dict[str, str], example: Any) -> Any:
        async with self._turn:
            return await self._meter.call(self._evaluate, candidate, example, kind="gepa adapter")

    def propose(self, component: str, candidate: dict[str, str], trials: list[Trial]) -> str:
        records = [record for trial in trials for record in (trial.trace or {}).get(component, ())]
        if not records:
            causes = "".join(sorted({f" ({each.feedback})" for each in trials if each.feedback}))
            raise LookupError(f"the adapter made no reflective records for {component}{causes}")
        with self._meter:
            return self._reflect(component, candidate, records)

    def _reflect(self, component: str, candidate: dict[str, str], records: list[Any]) -> str:
        if self._reflection_lm is None:
            texts = self._adapter.propose_new_texts(candidate, {component: records}, [component])
            return str(texts.get(component, ""))
        inputs = {"current_instruction_doc": candidate[component], "dataset_with_feedback": records}
        return InstructionProposalSignature.run(self._reflection_lm, inputs)["new_instruction"]  # type: ignore[arg-type]

    def _evaluate(self, candidate: dict[str, str], example: Any) -> Evaluation:
        """Trajectories need not survive JSON, so the records are made from them at once."""
        batch = self._adapter.evaluate([example], candidate, capture_traces=True)
        records, feedback = {}, None
        for component in candidate:  # Some adapters take only one.
            try:
                made = self._adapter.make_reflective_dataset(candidate, batch, [component])
                records[component] = list(made.get(component, ()))
            except Exception as error:  # DSPy's raises for a predictor that this example missed.
                feedback = f"{type(error).__name__}: {error}"
        return Evaluation(batch.scores[0], batch.outputs[0], feedback, records)
