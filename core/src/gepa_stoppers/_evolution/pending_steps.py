"""The drafts that the adaptive search has built on the best, and not yet validated."""

from __future__ import annotations

from typing import NamedTuple

from .pool import Candidate, Draft, rewritten
from .result import IterationRecord

PANEL_ROWS = 200
"""The most validation examples that a race is run on."""
_EVALUATIONS_IN_A_STEP = 12


class Pending(NamedTuple):
    draft: Draft
    record: IterationRecord
    """Of the iteration that proposed it."""


class PendingSteps:
    """A fold over the iterations' records, so a resumed run takes it up where it was."""

    def __init__(self) -> None:
        self.leader: Pending | None = None
        """Has beaten the best on the panel. There is none if the panel is the whole valset."""
        self.tip: Pending | None = None
        """The last of the steps since the leader, or since the best."""
        self.steps = 0
        self.misses = 0
        """Iterations in a row that have added no step."""
        self.stride = 1
        """How many steps to take before a race."""
        self.rows = 0
        """Rows scored since the last validation."""
        self.validations = 0

    @property
    def is_waiting(self) -> bool:
        return bool(self.tip or self.leader)

    def head(self, best: Candidate) -> Draft:
        """What the next proposal builds on."""
        pending = self.tip or self.leader
        return pending.draft if pending else best

    def follow(self, record: IterationRecord, best: Candidate) -> None:
        """`best` is as it was before the iteration."""
        self.rows += record.rows_evaluated
        match record.skip_reason:
            case "validation_deferred":
                self.tip, self.steps, self.misses = self._child(record, best), self.steps + 1, 0
            case "validation_partial":
                self.leader = self._child(record, best)
                self._end_stride(record, best, won=True)
            case "validation_abandoned":
                self._end_stride(record, best, won=False)
            case None:
                self.leader, self.rows, self.validations = None, 0, self.validations + 1
                self._end_stride(record, best, won=record.accepted)
            case _:
                self.misses += 1

    def _child(self, record: IterationRecord, best: Candidate) -> Pending:
        assert record.evolved_component is not None
        child = rewritten(self.head(best), record.evolved_component, record.component_text)
        return Pending(child, record)

    def _end_stride(self, record: IterationRecord, best: Candidate, *, won: bool) -> None:
        self.tip, self.steps, self.misses = None, 0, 0
        if len(record.parent_ids) == 1:  # A merge says nothing of how far steps can be trusted.
            # Past this, a lost race would waste more on steps than racing less often saves.
            longest = min(len(best.row_scores), PANEL_ROWS) // _EVALUATIONS_IN_A_STEP
            self.stride = max(1, min(longest, self.stride * 2 if won else self.stride // 2))
