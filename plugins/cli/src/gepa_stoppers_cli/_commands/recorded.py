"""The commands that take a run_dir or its run file: `status`, `export`, `stop` and `report`."""

from __future__ import annotations

import sys
from pathlib import Path

from gepa_stoppers import ConfigurationError, RecordedRun, read_run, request_stop

from .._exit import Status
from .._input.names import suggest
from .._input.run_file import enter_recorded
from .._streams import reserve_stdout
from .._summary import as_dict, figures, show_result, standing
from .._terminal import note, printable, say


def status(path: Path, as_json: bool) -> Status:
    run = read_run(enter_recorded(path)["run_dir"])
    if as_json:
        reserve_stdout()(
            {
                "status": run.status,
                "kind": run.kind,
                "attempts": [started.isoformat() for started in run.attempts],
                "limits": [vars(limit) for limit in run.limits],
                "result": as_dict(run.result),
            }
        )
        return Status.FINISHED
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
    return Status.FINISHED


def _limits(run: RecordedRun) -> list[str]:
    # A process that has ended listens for no signal, and one that it received is under "Why".
    limits = [each for each in run.limits if run.status == "running" or each.name != "signal"]
    lines = [f"{limit.name}: {standing(limit)}" for limit in limits]
    if lines and run.status in ("running", "killed"):
        lines.insert(0, "as last recorded, up to five seconds behind the totals")
    return lines


def export(path: Path, component: str | None) -> Status:
    run = read_run(run_dir := enter_recorded(path)["run_dir"])
    if run.best is None:
        raise ConfigurationError(f"the {run.kind} in {run_dir} has scored no text")
    texts = run.best.components
    if component is None and len(texts) > 1:
        raise ConfigurationError(f"name one of the components: {', '.join(texts)}")
    if component is not None and component not in texts:
        raise ConfigurationError(
            f"there is no component {component!r}. {suggest(component, texts)}"
        )
    if run.status != "finished":
        note(f"The run's status is {run.status}. This is its best text so far.")
    text = texts[next(iter(texts)) if component is None else component]
    if sys.stdout.isatty():
        print(printable(text))
    else:
        sys.stdout.buffer.write(text.encode(errors="surrogatepass"))
        sys.stdout.buffer.flush()
    return Status.FINISHED


def stop(path: Path) -> Status:
    run_dir = enter_recorded(path)["run_dir"]
    if request_stop(run_dir):
        say(f"Asked the run in {run_dir} to finish. Work in flight gets five seconds.")
    else:
        say(f"Nothing is running in {run_dir}. Its status is {read_run(run_dir).status}.")
    return Status.FINISHED


def report(path: Path) -> Status:
    from .._report import write_report  # Its libraries would slow the other commands.

    say(write_report(enter_recorded(path)["run_dir"]))
    return Status.FINISHED
