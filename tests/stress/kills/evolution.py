"""An evolution, with either search."""

import json
from functools import cached_property
from typing import Any, ClassVar

from gepa_stoppers import read_run
from tests.core import killing, resumable

from .loop import Call, Loop, whole_lines

_BUDGET = 200


class GepaSearch(Loop):
    in_flight = killing.CONCURRENCY
    start_seconds = 0.02
    stride = 5000
    search: ClassVar[str] = "gepa"

    @cached_property
    def _settings(self) -> dict[str, Any]:
        budget = {"patience": 0, "stop_callbacks": {"max_evaluations": _BUDGET}}
        return {
            "search": self.search,
            "seed": self.seed,
            "max_concurrent_evals": self.in_flight,
            "use_merge": True,
            **(budget if self.has_budget else {"max_iterations": 25}),
        }

    def attempt(self) -> None:
        resumable.main(self.folder, self._settings)

    def paid(self) -> list[Call]:
        return [tuple(json.loads(line)) for line in whole_lines(self.folder / "calls")]

    def recorded(self) -> list[Call | None]:
        """A failed evaluation is tried again, and a later iteration may need the same proposal."""
        return [
            None if fact.get("score") is None else ("evaluate", fact["output"])
            for fact in self.facts("evaluated", "proposal")
        ]

    def check(self, kills: int) -> None:
        if self.has_budget:
            paid = sum(kind == "evaluate" for kind, _ in self.paid())
            assert paid <= read_run(self.run_dir).result.total_evaluations <= _BUDGET
        else:
            killing.check(self.folder, self._settings, kills)


class AdaptiveSearch(GepaSearch):
    search = "adaptive"
