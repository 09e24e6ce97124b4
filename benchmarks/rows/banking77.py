"""What the same budget buys on real data: the test score of evolved keyword rules.

The folder's task.py gives `SEED`, `load(split)`, `score(candidate, example)` and
`revise(rules, examples)`. This project runs its "gepa" search, and gepa its defaults.
"""

import functools
import runpy
import statistics
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import engines
from ..engines import GEPA, OURS
from ..measuring import processes
from ..table import Row
from ..workload import Settings, Workload

_engine = functools.cache(engines.load)


def scores(options: Namespace) -> Iterator[Row]:
    if options.banking77 is None:
        yield Row("Banking77 test score", {OURS: "not measured: give `--banking77 FOLDER`"})
        return
    seeds = range(2 if options.quick else 100)
    with processes() as pool:
        for budget in (2_000, 4_000):
            figures, means = {}, {}
            for name in (OURS, GEPA):
                evolve = functools.partial(_evolve, options.banking77, name, budget)
                results, spent = zip(*pool.map(evolve, seeds), strict=True)
                means[name] = statistics.mean(results)
                figures[name] = (
                    f"{means[name]:.3f} ± {statistics.stdev(results):.3f} "
                    f"({statistics.mean(spent):,.0f} evaluations)"
                )
            lead = means[OURS] - means[GEPA]
            yield Row(
                f"Banking77 test score at {budget:,} evaluations, "
                f"mean ± standard deviation of {len(seeds)} seeds",
                figures,
                f"{lead:+.3f} on gepa",
                "at least -0.02",
                lead >= -0.02,
            )


class _Banking77(Workload):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._task = task = runpy.run_path(str(folder / "task.py"))
        [(self._component, self.seed_text)] = task["SEED"].items()
        self.trainset, self.valset, self.testset = map(task["load"], ("train", "val", "test"))

    def score(self, text: str, example: Any) -> float:
        return self._task["score"]({self._component: text}, example)

    def revise(self, text: str, examples: list[Any]) -> str:
        return self._task["revise"](text, examples)


def _evolve(folder: Path, name: str, budget: int, seed: int) -> tuple[float, int]:
    work = _Banking77(folder)
    best = _engine(name)(work, Settings(evaluations=budget, seed=seed))
    score = statistics.mean(work.score(best, example) for example in work.testset)
    return score, work.count_evaluations()
