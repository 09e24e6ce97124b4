"""The commands that take a run_dir: `status`, `stop`, `replay` and `report`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from gepa_stoppers import Replay, read_run, replay, request_stop

from .._exit import Status
from .._input.stops import parse_stops
from .._streams import reserve_stdout
from .._summary import counted, figures, score, show_result, spend
from .._terminal import columns, say, show

_REPLAY_FIGURES = (
    "fired",
    "not_replayed",
    "saved_iterations",
    "saved_evaluations",
    "saved_tokens",
    "saved_cost",
    "saved_seconds",
    "score_lost",
)


def status(run_dir: Path, as_json: bool) -> Status:
    run = read_run(run_dir)
    if as_json:
        reserve_stdout()(
            {
                "status": run.status,
                "attempts": [started.isoformat() for started in run.attempts],
                "limits": [vars(limit) for limit in run.limits],
                "result": run.result.to_dict(),
            }
        )
        return Status.FINISHED
    rows: list[tuple[str, str]] = [("Status", run.status)]
    if run.status != "running":
        rows.append(("Why", run.result.explanation))
    rows += figures(run.result)
    if run.attempts:
        latest = f"{run.attempts[-1].astimezone():%Y-%m-%d %H:%M:%S %Z}"
        rows.append(("Started", f"{latest} (attempt {len(run.attempts):,})"))
    for place, limit in enumerate(run.limits):
        rows.append(("" if place else "Limits", f"{limit.name}: {limit.explanation}"))
    show_result(run.result, rows)
    return Status.FINISHED


def stop(run_dir: Path) -> Status:
    if request_stop(run_dir):
        say(f"Asked the run in {run_dir} to finish. Work in flight gets five seconds.")
    else:
        say(f"Nothing is running in {run_dir}. Its status is {read_run(run_dir).status}.")
    return Status.FINISHED


def try_policy(run_dir: Path, stop_flags: Sequence[str], as_json: bool) -> Status:
    answer = reserve_stdout() if as_json else None
    outcome = replay(run_dir, parse_stops(stop_flags))
    if answer is None:
        show(columns(_replay_rows(outcome)))
    else:
        results = {"result": outcome.result.to_dict(), "actual": outcome.actual.to_dict()}
        answer({name: getattr(outcome, name) for name in _REPLAY_FIGURES} | results)
    return Status.FINISHED


def _replay_rows(outcome: Replay) -> list[tuple[str, str]]:
    result, actual = outcome.result, outcome.actual
    iterations = counted(actual.total_iterations, "iteration")
    rows = [("Would not stop", f"the policy does not fire in the run's {iterations}")]
    if outcome.fired:
        saved = spend(
            outcome.saved_evaluations,
            outcome.saved_tokens,
            outcome.saved_cost,
            outcome.saved_seconds,
        )
        lost = f"{score(outcome.score_lost)} ({score(result.final_score)}, not "
        lost += f"{score(actual.final_score)})"
        rows = [
            ("Would stop", result.explanation),
            ("After", f"{result.total_iterations:,} of {iterations}"),
            ("Saved", saved),
            ("Score lost", "all: it ends in the baseline" if outcome.score_lost is None else lost),
        ]
    if names := ", ".join(outcome.not_replayed):
        rows.append(("Not replayed", f"{names}: the journal cannot say when that would fire"))
    return rows


def report(run_dir: Path) -> Status:
    from .._report import write_report  # Its libraries would slow the other commands.

    say(write_report(run_dir))
    return Status.FINISHED
