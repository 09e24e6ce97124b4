"""Works out, before a run, what it will use and what its limits will buy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .._policy.tree import NamedStopper, Policy, combine
from .._protocol import UNSTARTED, Remaining, StopperState, Usage
from .adaptive import DRAWS, FIRST_LAP
from .history import History
from .job import Job
from .lookahead import MARGIN

_A_FEW = 3
_ENDLESS = 10**15
"""Stands for no limit on iterations, where infinity would turn sums into NaN."""
_AMOUNTS = ("evaluations", "tokens", "cost")
_UNPRICED = Usage(0, 0, math.nan)


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """Of what a run has yet to do. Each pair is a range, from the least to the most.

    The ranges assume that proposals are new, that evaluations succeed, and that no other stopper
    ends the run sooner. A most of None is one that nothing here can tell.
    """

    baseline_evaluations: int
    iteration_evaluations: tuple[int, int]
    test_evaluations: tuple[int, int]
    total_evaluations: tuple[int, int | None]
    proposals: tuple[int, int | None]
    """How many the limits allow. An iteration whose minibatch is perfect makes none."""
    cost: tuple[float, float | None] | None
    """US dollars, if the task can price itself."""
    first_limits: tuple[str, ...]
    """The limit that ends the run. If that depends on how the run goes, each that may."""
    not_estimated: tuple[str, ...]
    """Limits on something that cannot be told beforehand, such as time."""
    warnings: tuple[str, ...]
    max_iterations: int | None = None
    patience: int = 0
    """These two are as the run will have them, with their defaults worked out."""


class _Price(NamedTuple):
    """Of one evaluation and one reflection. An unknown cost is NaN, and unknown tokens are 0."""

    evaluation: Usage
    reflection: Usage

    def of(self, evaluations: float, reflections: float = 0) -> dict[str, float]:
        return {
            "evaluations": evaluations,
            "tokens": evaluations * self.evaluation.tokens + reflections * self.reflection.tokens,
            "cost": evaluations * self.evaluation.cost + reflections * self.reflection.cost,
        }


def estimate_of(job: Job, history: History) -> Estimate:
    data, state = job.data, job.run_dir.state if job.run_dir else UNSTARTED
    baseline = 0 if history.best else len(history.paid.unpaid(history.seed.id, data.val_rows))
    untested = len(history.paid.unpaid(history.seed.id, data.test_rows))
    test = untested, untested + len(data.test_rows)
    iterations = max(0, min(job.max_iterations, _ENDLESS) - state.iteration)
    sizes, prices, limits = (
        _iteration_sizes(job),
        _prices(job),
        list(_limits(job.plan.policy, state)),
    )
    left = combine(min, [room for _, room in limits])

    # Any run lies between those in which every iteration is the cheapest, or the dearest.
    counts, fewest_counts, first_limits, least, most = [], [], [], [], []
    for size, price in itertools.product(sizes, prices):
        fixed = price.of(baseline + test[1] * MARGIN) | {"evaluations": baseline + test[1]}
        allowed = [(_fits(room, fixed, price.of(size, 1)), name) for name, room in limits]
        count, name = min([(iterations, "max_iterations"), *allowed], key=lambda each: each[0])
        counts.append(int(count))
        if count > _ENDLESS / 2:
            count, name = max(0, job.patience - state.stagnation_counter), "patience"
        fewest_counts.append(int(count))
        first_limits.append(name)
        # A perfect minibatch that is already paid for makes an iteration free.
        fewest = 0 if job.perfect_score is not None else max(0, count - (name in dict(limits)))
        least.append(price.of(baseline + test[0] + fewest * size, fewest))
        begun = [iterations, *(min(fits + 1, _ENDLESS) for fits, _ in allowed)]
        most.append([price.of(baseline + test[1] + each * size, each) for each in begun])

    def total(amount: str) -> tuple[float, float]:
        cap = getattr(left, amount)
        # Limit by limit, since a run between two extremes may get further than either.
        ceilings = [max(use[amount] for use in uses) for uses in zip(*most, strict=True)]
        return min(cap, *(use[amount] for use in least)), min(cap, *ceilings)

    few = 0 if state.iteration else int(min(_A_FEW, iterations))
    needs = [price.of(baseline + test[1] + few * sizes[1], few) for price in prices]
    warnings = (
        list(_too_small(limits, state, few, *needs)) if untested or not state.iteration else []
    )
    if data.left_out:
        warnings.append(
            f"{data.left_out:,} of the testset's examples are also in the trainset or the valset, "
            f"so the test leaves them out and uses the other {len(data.test_rows):,}."
        )
    evaluations, cost = total("evaluations"), total("cost")
    is_endless = max(counts) > _ENDLESS / 2
    most_evaluations = None if evaluations[1] > _ENDLESS / 2 else int(evaluations[1])
    most_cost = None if is_endless and cost[1] and left.cost == math.inf else cost[1]
    return Estimate(
        baseline_evaluations=baseline,
        iteration_evaluations=sizes,
        test_evaluations=test,
        total_evaluations=(int(evaluations[0]), most_evaluations),
        proposals=(
            _with_a_proposal(job, min(fewest_counts)),
            None if is_endless else int(min(iterations, max(counts) + 1)),
        ),
        cost=None if math.isnan(needs[0]["cost"]) else (cost[0], most_cost),
        first_limits=tuple(dict.fromkeys(first_limits)),
        not_estimated=tuple(
            name for name, room in limits if _fits(room, needs[0], prices[0].of(1, 1)) == math.inf
        ),
        warnings=tuple(warnings),
        max_iterations=None if job.max_iterations == math.inf else int(job.max_iterations),
        patience=job.patience,
    )


def _iteration_sizes(job: Job) -> tuple[int, int]:
    """Evaluations in an iteration whose child is rejected at once, and in one that validates."""
    data, size = job.data, job.config.reflection_minibatch_size
    train, val = len(data.train_rows), len(data.val_rows)
    adaptive = job.search == "adaptive"
    batch = min(size or train, train)
    least = min(batch, val) if size else min(val, FIRST_LAP) if adaptive else val
    if data.val_rows == data.train_rows and not adaptive:  # A parent's scores are all known.
        return least, val
    parent = min(train, batch * DRAWS) if adaptive else batch
    return least, parent + (batch if size else 0) + val


def _with_a_proposal(job: Job, iterations: int) -> int:
    """The fewest proposals in this many iterations, since some only merge or validate."""
    if job.config.use_merge:
        return (iterations + 1) // 2
    if job.search == "adaptive" and iterations > 2:
        return iterations - iterations // 4 - 2 + (iterations < 4)
    return iterations


def _prices(job: Job) -> list[_Price]:
    task, data = job.task, job.data
    for_evaluate = getattr(task, "usage_range", None) or getattr(task.evaluate, "usage_range", None)
    for_propose = getattr(task.propose, "usage_range", None)
    if not (callable(for_evaluate) and callable(for_propose)):
        return [_Price(_UNPRICED, _UNPRICED)] * 2
    train = [data.examples[row] for row in data.train_rows]
    trials = min(len(train), job.config.reflection_minibatch_size or len(train))
    evaluations = for_evaluate(data.examples)
    return list(map(_Price, evaluations, for_propose(dict(task.components), train, trials)))


def _limits(node: Policy | NamedStopper, state: StopperState) -> Iterator[tuple[str, Remaining]]:
    """Those that end the run alone. Only a reentrant stopper can be asked before it is set up."""
    if isinstance(node, Policy):
        if node.mode == "any":
            for child in node.children:
                yield from _limits(child, state)
    elif node.reentrant and (room := node.remaining(state)) != Remaining():
        yield node.name, room


def _fits(room: Remaining, fixed: dict[str, float], each: dict[str, float]) -> float:
    """How many of `each` there is room for, after `fixed`."""
    counts = [
        max(0, (getattr(room, amount) - fixed[amount]) // each[amount])
        for amount in _AMOUNTS
        if getattr(room, amount) < math.inf and each[amount] > 0
    ]
    return min(counts, default=math.inf)


def _too_small(
    limits: list[tuple[str, Remaining]],
    state: StopperState,
    proposals: int,
    low: dict[str, float],
    high: dict[str, float],
) -> Iterator[str]:
    used = Usage(state.total_evaluations, state.total_tokens, state.cost)
    least = "make the test" if state.iteration else "score the seed"
    what = {0: least, 1: "try a proposal"}.get(proposals, f"try {proposals} proposals")
    for (name, room), amount in itertools.product(limits, _AMOUNTS):
        if getattr(room, amount) < low[amount]:
            bounds = (_amount(amount, getattr(used, amount) + each[amount]) for each in (low, high))
            enough = " to ".join(dict.fromkeys(bounds))
            unit = "" if amount == "cost" else f" {amount}"
            yield f"{name} may be too small to {what}. That can take {enough}{unit}."


def _amount(name: str, value: float) -> str:
    if name != "cost":
        return f"{math.ceil(value):,}"
    return f"${value:,.{max(2, 1 - math.floor(math.log10(value)))}f}"
