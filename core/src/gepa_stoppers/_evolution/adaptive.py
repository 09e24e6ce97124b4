"""A search that abandons losing candidates early, and spends the savings on more proposals."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from .history import Proposal
from .pending_steps import PANEL_ROWS, Pending
from .pool import Draft
from .steps import Fields, Steps, origin_of, skipped

DRAWS = 4
"""How many minibatches' worth of training rows may be tried, to find one of failures."""
FIRST_LAP = 10
_STANDARD_ERRORS = 1.0
_MISSES_IN_A_STALL = 20


class AdaptiveSearch:
    """Builds on the best, a step at a time, from the examples that it fails.

    After a stride of steps, the last one races on the valset and is given up if it falls behind.
    The stride grows while races are won. All that waits is validated before a limit is reached.
    """

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._pending = steps.history.pending
        self._size = steps.config.reflection_minibatch_size
        self._val_rows = steps.data.val_rows
        self._has_leaders = len(self._val_rows) > PANEL_ROWS

    async def iterate(self, number: int) -> Fields:
        steps, pending = self._steps, self._pending
        if steps.history.proposal is not None:  # Paid for by an earlier attempt.
            return await self._try(number, steps.history.proposal)
        head = pending.head(steps.best)
        if pending.tip and (pending.misses >= pending.stride or not self._can_wait(number, head)):
            return _origin(pending.tip) | await self._race(number, head)
        if pending.leader and not pending.tip and self._validation_is_due(number, head):
            return _origin(pending.leader) | await steps.validate(head)

        rng = steps.rng(f"iteration {number}")
        drawn = list(steps.data.minibatch(number, self._size and self._size * DRAWS))
        if not pending.is_waiting:
            self._require_room_to_validate(drawn)
        if merge := steps.due_merge(rng, including=steps.best):
            verdict = await steps.merge_rejection(merge, rng)
            verdict = verdict or await self._abandon_if_behind(merge.child, self._val_rows)
            return origin_of(merge) | (verdict or await steps.validate(merge.child))
        rng.shuffle(drawn)
        proposal = await steps.propose(number, head, await self._worst(head, drawn))
        return await self._try(number, proposal) if isinstance(proposal, Proposal) else proposal

    async def _worst(self, parent: Draft, drawn: list[int]) -> list[int]:
        """Score drawn rows until a minibatch of them has failed, and give the lowest scoring."""
        size, count, failed = self._size or len(drawn), 0, 0
        while failed < size and count < len(drawn):
            count += size - failed
            scores = await self._steps.evaluator.scores(parent, drawn[:count])
            failed = sum(map(self._is_failure, scores))
        ranked = sorted(zip(scores, drawn, strict=False), key=_lowest_first)
        return [row for _, row in ranked[:size]]

    def _is_failure(self, score: float | None) -> bool:
        """Scores have no known scale, so the best's mean is the measure."""
        perfect = self._steps.perfect_score
        return score is None or (score <= self._steps.best.score and score != perfect)

    async def _try(self, number: int, proposal: Proposal) -> Fields:
        steps, pending = self._steps, self._pending
        child, origin = steps.child_of(proposal)
        if rejection := await steps.rejection(proposal, child):
            return origin | rejection
        if self._size and pending.steps + 1 < pending.stride and self._can_wait(number + 1, child):
            score, count = await steps.evaluator.mean(child, proposal.rows), len(proposal.rows)
            return origin | skipped("validation_deferred", score=score, rows_evaluated=count)
        return origin | await self._race(number, child)

    async def _race(self, number: int, child: Draft) -> Fields:
        steps = self._steps
        count = min(len(self._val_rows), PANEL_ROWS)
        panel = steps.rng(f"panel {self._pending.validations}").sample(self._val_rows, count)
        if defeat := await self._abandon_if_behind(child, panel):
            return defeat
        if self._has_leaders:
            score = await steps.evaluator.mean(child, panel)
            if score <= steps.history.mean(self._rival_scores(panel)):
                return skipped("validation_abandoned", score=score, rows_evaluated=count)
            if not self._validation_is_due(number + 1, child):
                return skipped("validation_partial", score=score, rows_evaluated=count)
        return await steps.validate(child)

    async def _abandon_if_behind(self, child: Draft, rows: Sequence[int]) -> Fields | None:
        """Score it on ever more of the rows. None unless it falls clearly behind before the end."""
        steps, history = self._steps, self._steps.history
        order, count = steps.rng(f"race {child.id}").sample(rows, len(rows)), FIRST_LAP
        while count < len(order):
            scores = history.filled(await steps.evaluator.scores_with_retry(child, order[:count]))
            if _is_behind(scores, self._rival_scores(order[:count]), len(order)):
                score = history.mean(scores)
                return skipped("validation_abandoned", score=score, rows_evaluated=count)
            count += max(FIRST_LAP, count // 2)
        await steps.evaluator.scores_with_retry(child, order)
        return None

    def _rival_scores(self, rows: Sequence[int]) -> Sequence[float]:
        history, leader = self._steps.history, self._pending.leader
        rival = leader.draft if leader else self._steps.best
        return history.filled(history.paid.scores(rival.id, rows))

    def _validation_is_due(self, number: int, head: Draft) -> bool:
        """A large valset is scored in full once the search has scored as many rows, or stalls."""
        if self._pending.rows >= len(self._val_rows) or self._pending.misses >= _MISSES_IN_A_STALL:
            return True
        return not self._can_wait(number, head)

    def _can_wait(self, number: int, head: Draft) -> bool:
        """Whether iteration `number` can be a step, and leave room to validate all that waits."""
        steps = self._steps
        size = self._size or len(steps.data.train_rows)
        evaluations = size * (DRAWS + 1) + self._validation_size()
        # If the last steps lose their race, the leader needs one more iteration.
        if self._has_leaders:
            number, evaluations = number + 1, evaluations + PANEL_ROWS
        return number < steps.max_iterations and steps.lookahead.affords(head, evaluations)

    def _require_room_to_validate(self, drawn: list[int]) -> None:
        """A child that cannot be validated can never be returned, so it is not worth proposing."""
        steps = self._steps
        gate_only = set(drawn[: self._size or 0]).difference(self._val_rows)
        evaluations = len(steps.history.paid.unpaid(steps.best.id, drawn)) + len(gate_only)
        evaluations += self._validation_size()
        steps.lookahead.require_room_for_a_child(steps.best, evaluations)

    def _validation_size(self) -> int:
        """Evaluations to validate a child, and to retry the rows on which the best failed."""
        steps = self._steps
        return len(self._val_rows) + len(steps.history.paid.unpaid(steps.best.id, self._val_rows))


def _origin(pending: Pending) -> Fields:
    names = ("candidate_id", "component_text", "evolved_component", "parent_ids")
    return {name: getattr(pending.record, name) for name in names}


def _lowest_first(scored_row: tuple[float | None, int]) -> float:
    return -math.inf if scored_row[0] is None else scored_row[0]


def _is_behind(scores: Sequence[float], rival_scores: Sequence[float], total: int) -> bool:
    """By more than the standard error of the difference that all `total` rows would show."""
    # Halved, since the difference of two finite scores may not be finite.
    differences = [own / 2 - other / 2 for own, other in zip(scores, rival_scores, strict=True)]
    error = statistics.stdev(differences) * math.sqrt(1 / len(differences) - 1 / total)
    return statistics.mean(differences) < -_STANDARD_ERRORS * error
