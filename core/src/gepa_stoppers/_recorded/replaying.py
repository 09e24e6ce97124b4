"""Tries another policy on a recorded run, for free."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._errors import ConfigurationError
from .._evolution.result import EvolutionResult
from .._journal.lines import Fact
from .._policy.builder import build_policy
from .._protocol import UNSTARTED, Need
from .._results import Result
from .._run.resume import ResumeState
from .._run.simulation import Moment, simulate
from .._run_sync import run_sync
from .reading import RecordedRun, fold


@dataclass(frozen=True, kw_only=True)
class Replay:
    """What a policy would have made of a run."""

    result: Result
    """The result it would have given. If it never fires, that is the actual result."""
    actual: Result
    fired: bool
    not_replayed: tuple[str, ...]
    """Stoppers that depend on the world outside the journal. They were taken never to fire."""
    approximate: bool = False
    """Whether the run looked ahead to its limits, and so would have gone otherwise under others."""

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
        """None if nothing would have been scored."""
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
    timeline = _Timeline()
    recorded = fold(run_dir, timeline.add)
    tree.require(_supplies(recorded), "the recorded run")
    asked = [leaf for leaf in tree.leaves if leaf.replayable]
    result = actual = recorded.result
    if ending := run_sync(simulate(tree, asked, timeline.moments)):
        result = ending.result(cost_is_known=actual.cost is not None)
        if isinstance(actual, EvolutionResult):
            result = _evolution_so_far(result, actual, recorded, timeline.failures)
    return Replay(
        result=result,
        actual=actual,
        fired=ending is not None,
        not_replayed=tuple(leaf.name for leaf in tree.leaves if leaf not in asked),
        approximate=timeline.looks_ahead,
    )


class _Timeline:
    """The moments at which a run would have asked its stoppers."""

    def __init__(self) -> None:
        self.moments: list[Moment] = []
        self.failures: list[_Failure] = []
        self.looks_ahead = False
        self._state = UNSTARTED

    def add(self, fact: Fact, past: ResumeState) -> None:
        self.looks_ahead |= past.header.get("search") == "adaptive" or fact["type"] == "testset"
        if "t" in fact:
            before = replace(self._state, elapsed_seconds=fact["t"])
            starts = fact["type"] in ("work", "stop")
            self.moments.append(Moment("before_work" if starts else "during_work", before))
        if "state" in fact:
            self.moments.append(Moment("boundary", past.boundaries[-1]))
        if fact["type"] == "evaluated" and fact["score"] is None:
            self.failures.append(_Failure(past.counters.evaluations, fact.get("feedback")))
        self._state = past.counters.state(past.counters.seconds)


def _supplies(recorded: RecordedRun) -> list[Need]:
    result, states = recorded.result, recorded.states
    was_recorded: dict[Need, object] = {
        "score": recorded.seed or result.final_score is not None,
        "tokens": result.total_tokens,
        "cost": result.cost,
        "tool_calls": any(hasattr(state, "tool_calls") for state in states),
    }
    return [need for need, evidence in was_recorded.items() if evidence]


def _evolution_so_far(
    result: Result, actual: EvolutionResult, recorded: RecordedRun, failures: list[_Failure]
) -> EvolutionResult:
    records = actual.iteration_history[: result.total_iterations]
    last_gain = max((record.iteration_number for record in records if record.accepted), default=0)
    best = next((each for each in recorded.candidates if each.iteration == last_gain), None)
    errors = [each.error for each in failures if each.evaluations <= result.total_evaluations]
    return EvolutionResult(
        **vars(result),
        original_score=None if result.final_score is None else actual.original_score,
        evolved_components=dict(best.components if best else recorded.seed),
        failed_evaluations=len(errors),
        last_failure=errors[-1] if errors else None,
        iteration_history=records,
    )
