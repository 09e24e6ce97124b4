"""Who descends from whom."""

from __future__ import annotations

from gepa_stoppers import Candidate, RecordedRun


class Lineage:
    """The family tree of a run whose baseline is scored."""

    def __init__(self, run: RecordedRun) -> None:
        assert run.best is not None
        self._by_id = {candidate.id: candidate for candidate in run.candidates}
        self._by_iteration = {candidate.iteration: candidate for candidate in run.candidates}
        self.generations: dict[Candidate, int] = {}
        for candidate in run.candidates:  # Parents come before their children.
            older = (self.generations[parent] for parent in self.parents(candidate))
            self.generations[candidate] = 1 + max(older, default=-1)

        ancestors = {run.best}
        for candidate in reversed(run.candidates):
            if candidate in ancestors:
                ancestors.update(self.parents(candidate))
        self.line = [candidate for candidate in run.candidates if candidate in ancestors]
        """The seed, the best and every ancestor between them, oldest first."""

    def parents(self, candidate: Candidate) -> list[Candidate]:
        return [self._by_id[parent_id] for parent_id in candidate.parent_ids]

    def parents_of(self, iteration: int) -> list[int]:
        """The iterations that made its candidate's parents. Empty if it was not validated."""
        candidate = self._by_iteration.get(iteration)
        return [parent.iteration for parent in self.parents(candidate)] if candidate else []

    def changed(self, candidate: Candidate) -> list[str]:
        """The components in which it differs from its first parent."""
        return [
            name
            for parent in self.parents(candidate)[:1]
            for name, text in candidate.components.items()
            if text != parent.components[name]
        ]

    @staticmethod
    def label(candidate: Candidate) -> str:
        """The iteration that made it, which is easier to follow than its hash."""
        return f"#{candidate.iteration}" if candidate.iteration else "seed"
