"""`run`: runs or resumes an evolution, and says how it ended."""

from __future__ import annotations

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
from .._input.tasks import scorer_rows
from .._shutdown import ExitGuard, treat_sigterm_as_ctrl_c
from .._streams import reserve_stdout
from .._summary import ending_label, figures, show_result
from .._terminal import columns, note, say, show


class ResultKeeper:
    """Keeps the result, so that it can be shown even if the run ends by raising."""

    result: EvolutionResult | None = None

    async def on_run_end(self, result: EvolutionResult) -> None:
        self.result = result


class _ResumeNotice:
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


class _EstimateNotice:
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


def run_evolution(
    file: Path, stop_flags: Sequence[str], set_flags: Sequence[str], as_json: bool
) -> Status:
    answer = reserve_stdout() if as_json else None
    treat_sigterm_as_ctrl_c()
    job, keeper = load_job(file, stop_flags, set_flags), ResultKeeper()
    resume_notice = _ResumeNotice(job.config.run_dir)
    try:
        with job.meter or nullcontext():
            expected = estimate(job.task, **job.sets, config=job.config)
            estimate_notice = _EstimateNotice(job, expected)
            job.config.observers[:0] = [keeper, ExitGuard(), resume_notice, estimate_notice]
            result = keeper.result = run_sync(evolve(job.task, **job.sets, config=job.config))
    finally:
        if keeper.result is not None and answer is not None:
            answer(keeper.result.to_dict())
        elif keeper.result is not None:
            _show_ending(keeper.result, job.task)
    if not result.interrupted:
        if resume_notice.added_nothing(result):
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


def _show_ending(result: EvolutionResult, task: object) -> None:
    # The error itself follows, on stderr.
    why = "by an error" if result.stop_reason is StopReason.ERROR else result.explanation
    say()
    show_result(result, [(ending_label(result), why), *figures(result), *scorer_rows(task)])
