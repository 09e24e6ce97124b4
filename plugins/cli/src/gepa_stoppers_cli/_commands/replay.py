"""`replay`: shows where another policy would have ended a recorded run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from gepa_stoppers import EvolutionConfig, EvolutionResult, Replay, build_policy, replay

from .._exit import Status
from .._formatting import counted, duration, score, score_pair, usage_text
from .._input.flags import parse_stops
from .._input.paths import refuse_misplaced
from .._input.run_file import enter_recorded
from .._streams import reserve_stdout
from .._summary import as_dict
from .._terminal import columns, show

_JSON_FIELDS = (
    "fired",
    "not_replayed",
    "approximate",
    "saved_iterations",
    "saved_evaluations",
    "saved_tokens",
    "saved_cost",
    "saved_seconds",
    "score_lost",
)


def replay_run(run: Path, stop_flags: Sequence[str], as_json: bool) -> Status:
    answer = reserve_stdout() if as_json else None
    stops, invoked_in = parse_stops(stop_flags), Path.cwd()
    settings = enter_recorded(run)
    plugins = EvolutionConfig(**settings.get("evolution", {})).plugins
    refuse_misplaced("--stop", stops, plugins)
    outcome = replay(settings["run_dir"], build_policy(stops, plugins=plugins, base_dir=invoked_in))
    if answer is None:
        show(columns(_rows(outcome)))
    else:
        results = {"result": as_dict(outcome.result), "actual": as_dict(outcome.actual)}
        answer({name: getattr(outcome, name) for name in _JSON_FIELDS} | results)
    return Status.FINISHED


def _rows(outcome: Replay) -> list[tuple[str, str]]:
    result, actual = outcome.result, outcome.actual
    iterations = counted(actual.total_iterations, "iteration")
    rows = [("Would not stop", f"the policy does not fire in the run's {iterations}")]
    if outcome.fired:
        work = counted(outcome.saved_evaluations, "evaluation")
        estimated = actual.estimated_cost - result.estimated_cost
        saved = usage_text(work, outcome.saved_tokens, outcome.saved_cost, estimated)
        rows = [
            ("Would stop", result.explanation),
            ("After", f"{result.total_iterations:,} of {iterations}"),
            ("Saved", f"{saved}, {duration(outcome.saved_seconds)}"),
        ]
        if isinstance(actual, EvolutionResult) or actual.final_score is not None:
            rows.append(("Score lost", _score_lost(outcome)))
    if outcome.approximate:
        rows.append(
            ("Approximate", "this run plans for its limits, and would go otherwise under others")
        )
    if names := ", ".join(outcome.not_replayed):
        rows.append(("Not replayed", f"{names}: the journal cannot say when that would fire"))
    return rows


def _score_lost(outcome: Replay) -> str:
    if outcome.score_lost is None:
        return "all: it ends in the baseline"
    replayed, actual = score_pair(outcome.result.final_score, outcome.actual.final_score)
    return f"{score(outcome.score_lost)} ({replayed}, not {actual})"
