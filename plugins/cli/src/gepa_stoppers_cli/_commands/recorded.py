"""The commands that take a run_dir or its run file: `status`, `export`, `stop` and `report`."""

from __future__ import annotations

import sys
import textwrap
from pathlib import Path

from gepa_stoppers import (
    ConfigurationError,
    EvolutionError,
    EvolutionResult,
    HeldOutTest,
    RecordedRun,
    read_run,
    request_stop,
)

from .._exit import Status
from .._formatting import reserved, score, score_pair, spend, suggest
from .._input.run_file import JOURNAL, enter_recorded, holds_a_run
from .._streams import reserve_stdout
from .._summary import as_dict, figures, limit_text, limits_lag, limits_shown, show_result
from .._terminal import columns, note, printable, say, show


def show_status(path: Path, as_json: bool) -> Status:
    folder = Path(enter_recorded(path)["run_dir"])
    if run_dirs := _runs_under(folder):
        _list_runs(run_dirs, as_json)
    elif as_json:
        reserve_stdout()(_as_json(read_run(folder)))
    else:
        _show_run(read_run(folder))
    return Status.FINISHED


def _runs_under(folder: Path) -> list[Path]:
    """The subfolders that hold a run, unless the folder holds one itself."""
    if holds_a_run(folder):
        return []
    return sorted(journal.parent for journal in folder.glob(f"*/{JOURNAL}"))


def _list_runs(run_dirs: list[Path], as_json: bool) -> None:
    entries: list[dict[str, object]] = []
    rows: list[tuple[str, ...]] = [("Run", "Kind", "Status", "Best", "Test", "Spent", "Why")]
    for run_dir in run_dirs:
        try:
            run = read_run(run_dir)
        except (EvolutionError, OSError) as error:
            entries.append({"name": run_dir.name, "status": "unreadable", "error": str(error)})
            rows.append((run_dir.name, "", "unreadable", "", "", "", str(error)))
        else:
            entries.append({"name": run_dir.name, **_as_json(run)})
            rows.append((run_dir.name, *_as_row(run)))
    if as_json:
        reserve_stdout()({"runs": entries})
    else:
        show(columns(rows))


def _as_json(run: RecordedRun) -> dict[str, object]:
    return {
        "status": run.status,
        "kind": run.kind,
        "attempts": [started.isoformat() for started in run.attempts],
        "limits": [vars(limit) for limit in run.limits],
        "limits_age": run.limits_age,
        "result": as_dict(run.result),
    }


def _as_row(run: RecordedRun) -> tuple[str, ...]:
    result = run.result
    spent = spend(result) + (f" ({amount} more reserved)" if (amount := reserved(result)) else "")
    why = textwrap.shorten(result.explanation, 200, placeholder=" ...")
    tested = score(test.best_score) if (test := _test_of(run)) else ""
    return run.kind, run.status, score(result.final_score), tested, spent, why


def _test_of(run: RecordedRun) -> HeldOutTest | None:
    return run.result.test if isinstance(run.result, EvolutionResult) else None


def _show_run(run: RecordedRun) -> None:
    rows: list[tuple[str, str]] = [("Status", run.status)]
    if run.kind != "evolution":
        rows.append(("Kind", run.kind))
    if run.status != "running":
        rows.append(("Why", run.result.explanation))
    rows += figures(run.result)
    if run.attempts:
        latest = f"{run.attempts[-1].astimezone():%Y-%m-%d %H:%M:%S %Z}"
        rows.append(("Started", f"{latest} (attempt {len(run.attempts):,})"))
    rows += (("" if place else "Limits", line) for place, line in enumerate(_limits(run)))
    show_result(run.result, rows)


def _limits(run: RecordedRun) -> list[str]:
    lines = [f"{limit.name}: {limit_text(limit)}" for limit in limits_shown(run)]
    return [lag, *lines] if lines and (lag := limits_lag(run)) else lines


def export_best(path: Path, component: str | None, anyway: bool) -> Status:
    run = read_run(run_dir := enter_recorded(path)["run_dir"])
    if run.best is None:
        raise ConfigurationError(f"the {run.kind} in {run_dir} has scored no text")
    texts = run.best_as_scored
    if component is None and len(texts) > 1:
        raise ConfigurationError(f"name one of the components: {', '.join(texts)}")
    if component is not None and component not in texts:
        raise ConfigurationError(
            f"there is no component {component!r}. {suggest(component, texts)}"
        )
    if (test := _test_of(run)) and test.gain < 0:
        best, seed = score_pair(test.best_score, test.seed_score)
        worse = f"the best scored {best} on the test, and the seed {seed}"
        if test.high < 0 and not anyway:
            raise EvolutionError(
                f"{worse}, which is more than noise explains. Keep the seed, or give --anyway."
            )
        note(f"Warning: {worse}.", "yellow")
    if run.status != "finished":
        note(f"The run's status is {run.status}. This is its best text so far.")
    text = texts[next(iter(texts)) if component is None else component]
    if sys.stdout.isatty():
        print(printable(text))
    else:
        sys.stdout.buffer.write(text.encode(errors="surrogatepass"))
        sys.stdout.buffer.flush()
    return Status.FINISHED


def stop_run(path: Path) -> Status:
    run_dir = enter_recorded(path)["run_dir"]
    if request_stop(run_dir):
        say(f"Asked the run in {run_dir} to finish. Work in flight gets five seconds.")
    else:
        say(f"Nothing is running in {run_dir}. Its status is {read_run(run_dir).status}.")
    return Status.FINISHED


def make_report(path: Path) -> Status:
    from .._report import write_report  # Its libraries would slow the other commands.

    say(write_report(enter_recorded(path)["run_dir"]))
    return Status.FINISHED
