"""The `progress` observer."""

from __future__ import annotations

import math
import sys
import threading
import time
from typing import Annotated

from pydantic import Field
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from gepa_stoppers import Duration, IterationRecord, Record, Run, validated

from ._forecast import Projection
from ._formatting import counted, reserved, score, spend
from ._summary import is_signal, limit_text
from ._terminal import console, literal, note

_POLL_SECONDS = 0.1


class Progress:
    """Show the best score, the iterations and each limit's use on stderr."""

    _display: _Bars | _Lines

    @validated
    def __init__(
        self,
        interval: Annotated[
            Duration, Field(description="Time between lines, when stderr is not a terminal.")
        ] = 10.0,
    ) -> None:
        self._interval = interval

    def on_run_start(self, run: Run) -> None:
        # A terminal is asked for as well, since CI systems force colour into their logs.
        redraws = sys.stderr.isatty() and console(sys.stderr).is_interactive
        self._projection = projection = Projection(run)
        self._display = (
            _Bars(run, projection) if redraws else _Lines(run, projection, self._interval)
        )

    def on_iteration(self, record: Record) -> None:
        if isinstance(record, IterationRecord):
            self._projection.update()
        if record.accepted:
            self._display.update()

    def on_run_end(self) -> None:
        if hasattr(self, "_display"):  # `on_run_start` may have raised before it made one.
            self._display.close()


class _Bars:
    def __init__(self, run: Run, projection: Projection) -> None:
        self._run = run
        self._projection = projection
        self._live = Live(
            console=console(sys.stderr),
            get_renderable=self._render,
            refresh_per_second=8,
            redirect_stdout=sys.stdout.isatty(),  # The task's own lines go above the bars.
        )
        self._live.start(refresh=True)

    def update(self) -> None:
        self._live.refresh()

    def close(self) -> None:
        self._live.stop()

    def _render(self) -> Group:
        limits = Table.grid(padding=(0, 2))
        for limit in self._run.limits:
            bar = "" if limit.used is None else ProgressBar(1.0, limit.used, width=20)
            limits.add_row(literal(limit.name, "cyan"), bar, literal(limit_text(limit)))
        notices = [literal(notice, "yellow")] if (notice := _stopping_notice(self._run)) else []
        projection = map(literal, _projection_lines(self._run, self._projection))
        return Group(literal(_headline(self._run), "bold"), limits, *projection, *notices)


class _Lines:
    def __init__(self, run: Run, projection: Projection, interval: float) -> None:
        self._run = run
        self._projection = projection
        self._closed = threading.Event()
        self.update()
        self._ticker = threading.Thread(
            target=self._tick, args=[interval], name="gepa-stoppers progress", daemon=True
        )
        self._ticker.start()

    def update(self) -> None:
        limits = self._run.limits
        shares = [f"{each.name} {each.used:.0%}" for each in limits if each.used is not None]
        projection = _projection_lines(self._run, self._projection)
        note(" | ".join([_headline(self._run), *shares, *projection]))

    def close(self) -> None:
        self._closed.set()
        self._ticker.join()
        self.update()

    def _tick(self, interval: float) -> None:
        due, said = time.monotonic() + interval, ""
        while not self._closed.wait(min(interval, _POLL_SECONDS)):
            if (notice := _stopping_notice(self._run)) and notice != said:
                note(said := notice)
            if time.monotonic() >= due:
                self.update()
                due = time.monotonic() + interval


def _headline(run: Run) -> str:
    now = run.state
    parts = [spend(now, "call" if run.kind == "command" else "evaluation")]
    if run.kind == "evolution" or now.best_score > -math.inf:
        parts[:0] = [f"iteration {now.iteration:,}", f"best {score(now.best_score)}"]
    if amount := reserved(now):
        parts.append(f"{amount} reserved")
    if waiting := run.waiting:
        parts.append(f"{counted(waiting, 'call')} waiting for room")
    return " | ".join(parts)


def _projection_lines(run: Run, projection: Projection) -> list[str]:
    return [projection.text] if projection.text and not run.stopped_by and not run.result else []


def _stopping_notice(run: Run) -> str:
    """What to say between a stop and the run's end, while work in flight has its grace."""
    causes = run.stopped_by
    if not causes or run.result is not None:
        return ""
    notice = f"Stopping ({'; '.join(map(str, causes))})."
    if any(is_signal(cause.name) for cause in causes):
        notice += " Send the signal again to cancel the work in flight."
    return notice
