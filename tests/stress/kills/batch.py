"""A pool of threads that pays for each item through `once`."""

import json

from gepa_stoppers import read_run
from tests.core.real.test_killed_loops import AT_ONCE, ITEMS, batch_loop

from .loop import Call, Loop, whole_lines

_BUDGET = 1.0
_PRICE = 0.01


class Batch(Loop):
    in_flight = AT_ONCE
    start_seconds = 0.01
    stride = 9000

    def attempt(self) -> None:
        """The loop itself asserts that each item's result is right."""
        batch_loop({"max_cost": _BUDGET} if self.has_budget else None, self.folder)

    def paid(self) -> list[Call]:
        return self._items("paid")

    def recorded(self) -> list[Call | None]:
        return [json.loads(fact["key"]) for fact in self.facts("result")]

    def check(self, kills: int) -> None:
        result, paid = read_run(self.run_dir).result, len(self.paid())
        assert paid <= result.total_evaluations
        assert set(self._items("given")) == set(self.recorded())
        if self.has_budget:
            assert round(paid * _PRICE, 6) <= round(result.cost, 6) <= _BUDGET
            assert [cause.name for cause in result.stopped_by] == ["max_cost"]
        else:
            assert sorted(self.recorded()) == list(range(ITEMS))

    def _items(self, event: str) -> list[Call]:
        lines = whole_lines(self.folder / "effects")
        return [int(item) for each, item in map(str.split, lines) if each == event]
