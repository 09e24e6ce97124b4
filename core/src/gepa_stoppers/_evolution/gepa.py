"""The search of the GEPA paper: build on the Pareto frontier, and validate every better child."""

from __future__ import annotations

from .history import Proposal
from .steps import Fields, Steps, origin_of


class GepaSearch:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    async def iterate(self, number: int) -> Fields:
        steps, config, history = self._steps, self._steps.config, self._steps.history
        if history.proposal is not None:  # Paid for by an earlier attempt.
            return await self._try(history.proposal)
        rng = steps.rng(f"iteration {number}")
        if merge := steps.due_merge(rng):
            rejection = await steps.merge_rejection(merge, rng)
            return origin_of(merge) | (rejection or await steps.validate(merge.child))
        parent = history.pool.sample(rng) if config.candidate_selector == "pareto" else steps.best
        rows = steps.data.minibatch(number, config.reflection_minibatch_size)
        proposal = await steps.propose(number, parent, rows)
        return await self._try(proposal) if isinstance(proposal, Proposal) else proposal

    async def _try(self, proposal: Proposal) -> Fields:
        steps = self._steps
        child, origin = steps.child_of(proposal)
        return origin | (await steps.rejection(proposal, child) or await steps.validate(child))
