"""Tries another policy on a recorded run, for free."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._errors import ConfigurationError
from .._journal.lines import Fact
from .._journal.progress import Progress
from .._policy.builder import build_policy
from .._policy.tree import NamedStopper
from .._protocol import Need, StopperState
from .._rehearsal import Ending, Moment, rehearse
from .._results import StopReason
from .._run_sync import run_sync
from .recorded import RecordedRun, fold
from .result import EvolutionResult


@dataclass(frozen=True, kw_only=True)
class Replay:
    """What a policy would have made of a run."""

    result: EvolutionResult
    """The result it would have given. If it never fires, that is the actual result."""
    actual: EvolutionResult
    fired: bool
    not_replayed: tuple[str, ...]
    """Stoppers that depend on the world outside the journal. They were taken never to fire."""

    @property
    def saved_iterations(self) -> int:
        return self.actual.total_iterations - self.result.total_iterations

    @property
    def saved_evaluations(self) -> int:
        return self.actual.total_evaluations - self.result.total_evaluations

    @property
    def saved_tokens(self) -> int:
        return self.actual.total_tokens - self.result.total_tokens

    @property
    def saved_cost(self) -> float | None:
        if self.actual.cost is None or self.result.cost is None:
            return None
        return self.actual.cost - self.result.cost

    @property
    def saved_seconds(self) -> float:
        return self.actual.elapsed_seconds - self.result.elapsed_seconds

    @property
    def score_lost(self) -> float | None:
        """None if it would have ended before the baseline was scored."""
        if self.actual.final_score is None or self.result.final_score is None:
            return None
        return self.actual.final_score - self.result.final_score


class _Failure(NamedTuple):
    evaluations: int
    """How many had started when it ended."""
    error: str | None


def replay(
    run_dir: str | os.PathLike[str], policy: object, *, plugins: Iterable[object] = ()
) -> Replay:
    """Find where `policy` would have ended the run. Nothing is spent, and nothing is changed."""
    tree = build_policy(policy, plugins=plugins)
    if not tree.leaves:
        raise ConfigurationError("replay needs a policy with at least one stopper")
    moments: list[Moment] = []
    failures: list[_Failure] = []

    def visit(fact: Fact, before: Progress) -> None:
        moments.extend(_moments(fact, before))
        if fact["type"] == "evaluated" and fact["score"] is None:
            failures.append(_Failure(before.evaluations, fact.get("feedback")))

    recorded = fold(run_dir, visit)
    tree.require(_supplies(recorded.result), "the recorded run")
    asked = [leaf for leaf in tree.leaves if _replayable(leaf)]
    ending = run_sync(rehearse(tree, asked, moments))
    return Replay(
        result=recorded.result if ending is None else _result_at(ending, recorded, failures),
        actual=recorded.result,
        fired=ending is not None,
        not_replayed=tuple(leaf.name for leaf in tree.leaves if leaf not in asked),
    )


def _moments(fact: Fact, before: Progress) -> Iterable[Moment]:
    if "t" in fact:
        state = replace(before.state(with_reservations=False), elapsed_seconds=fact["t"])
        yield Moment("before_work" if fact["type"] in ("work", "stop") else "during_work", state)
    if "state" in fact:
        yield Moment("boundary", StopperState(**fact["state"]))


def _supplies(result: EvolutionResult) -> list[Need]:
    recorded: dict[Need, object] = {"tokens": result.total_tokens, "cost": result.cost}
    return ["score", *(need for need, amount in recorded.items() if amount)]


def _replayable(leaf: NamedStopper) -> bool:
    declared: bool | None = getattr(leaf.stopper, "replayable", None)
    return not leaf.live if declared is None else declared


def _result_at(ending: Ending, recorded: RecordedRun, failures: list[_Failure]) -> EvolutionResult:
    state, actual = ending.state, recorded.result
    records = actual.iteration_history[: state.iteration]
    scored = state.candidates_count > 0
    last_gain = max((record.iteration_number for record in records if record.accepted), default=0)
    best = next((each for each in recorded.candidates if each.iteration == last_gain), None)
    errors = [each.error for each in failures if each.evaluations <= state.total_evaluations]
    return EvolutionResult(
        stop_reason=StopReason.STOPPER_TRIGGERED,
        stopped_by=ending.stopped_by,
        explanation="; ".join(map(str, ending.stopped_by)),
        original_score=actual.original_score if scored else None,
        final_score=state.best_score if scored else None,
        evolved_components=dict(best.components if best else recorded.seed),
        failed_evaluations=len(errors),
        last_failure=errors[-1] if errors else None,
        iteration_history=records,
        total_iterations=state.iteration,
        total_evaluations=state.total_evaluations,
        total_tokens=state.total_tokens,
        cost=None if actual.cost is None else state.cost,
        elapsed_seconds=state.elapsed_seconds,
    )
