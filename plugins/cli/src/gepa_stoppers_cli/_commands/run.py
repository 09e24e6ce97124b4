"""`run`"""

from __future__ import annotations

import math
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from gepa_stoppers import (
    Estimate,
    EvolutionResult,
    Run,
    StopperState,
    StopReason,
    estimate,
    evolve,
    run_sync,
)

from .._exit import Status
from .._forecast import estimate_rows
from .._formatting import counted
from .._input.job import Job, load_job
from .._shutdown import stop_waiting_for_threads
from .._streams import reserve_stdout
from .._summary import figures, show_result
from .._terminal import columns, note, say, show


class ResultKeeper:
    """Keeps the result, which an observer's own exception would not carry."""

    result: EvolutionResult | None = None

    async def on_run_end(self, result: EvolutionResult) -> None:
        self.result = result


class ExitGuard:
    """Keeps the exit from waiting for a call that the run abandoned."""

    async def on_run_start(self, run: Run) -> None:
        self._stoppers = run.policy.leaves

    async def on_run_end(self, result: EvolutionResult) -> None:
        fired = {cause.name for cause in result.stopped_by}
        graces = [leaf.grace for leaf in self._stoppers if leaf.name in fired]
        failed = result.stop_reason is StopReason.ERROR
        if failed or result.interrupted or any(map(math.isfinite, graces)):
            stop_waiting_for_threads()  # Only such an ending can have abandoned a call.


class _Resumption:
    """Says that a run carries on from its journal, and remembers from where."""

    def __init__(self, run_dir: Path | None) -> None:
        self._run_dir = run_dir
        self._start: StopperState | None = None

    def on_run_start(self, run: Run) -> None:
        if (state := run.state).total_evaluations:
            self._start = state
            iterations = counted(state.iteration, "iteration")
            evaluations = counted(state.total_evaluations, "evaluation")
            note(f"Resuming the run in {self._run_dir}, after {iterations} and {evaluations}.")

    def added_nothing(self, result: EvolutionResult) -> bool:
        return self._start is not None and (
            (self._start.iteration, self._start.total_evaluations, self._start.total_tokens)
            == (result.total_iterations, result.total_evaluations, result.total_tokens)
        )


class _Announcement:
    """Shows the estimate once the run is sure to start, unless it has nothing left to do."""

    def __init__(self, job: Job, expected: Estimate) -> None:
        self._expected = expected
        self._rows = estimate_rows(expected)
        if not job.sets.keys() <= job.settings.keys():
            sizes = (f"{len(examples):,} in the {name}" for name, examples in job.sets.items())
            self._rows.insert(0, ("Split", ", ".join(sizes)))

    def on_run_start(self, run: Run) -> None:
        if self._expected.proposals[1] or not run.state.total_evaluations:
            show(columns(self._rows), sys.stderr)


def run(file: Path, stop_flags: Sequence[str], set_flags: Sequence[str], as_json: bool) -> Status:
    answer = reserve_stdout() if as_json else None
    # Until the signal stopper takes over, SIGTERM ends a slow import as Ctrl+C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job, keeper = load_job(file, stop_flags, set_flags), ResultKeeper()
    resumption = _Resumption(job.config.run_dir)
    try:
        with job.meter or nullcontext():
            expected = estimate(job.task, **job.sets, config=job.config)
            announcement = _Announcement(job, expected)
            job.config.observers[:0] = [keeper, ExitGuard(), resumption, announcement]
            result = keeper.result = run_sync(evolve(job.task, **job.sets, config=job.config))
    finally:
        if keeper.result is not None and answer is not None:
            answer(keeper.result.to_dict())
        elif keeper.result is not None:
            _show_ending(keeper.result)
    if not result.interrupted:
        if resumption.added_nothing(result):
            note(
                "\nNothing new was run. To go on, raise the limit that stopped it.\n"
                "Changes to code are not detected. To start afresh, set another run_dir, "
                f"or delete journal.jsonl in {job.config.run_dir}."
            )
        return Status.FINISHED
    if job.config.run_dir is None:
        note("\nThe run file has no run_dir, so this run cannot be resumed.")
    else:
        note(f"\nThe work is kept in {job.config.run_dir}. To resume, run the same command.")
    return Status.INTERRUPTED


def _show_ending(result: EvolutionResult) -> None:
    label = "Interrupted" if result.interrupted else "Stopped"
    # The error itself follows, on stderr.
    why = "by an error" if result.stop_reason is StopReason.ERROR else result.explanation
    say()
    show_result(result, [(label, why), *figures(result)])
