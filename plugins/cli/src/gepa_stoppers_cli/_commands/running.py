"""`run`"""

from __future__ import annotations

import signal
from collections.abc import Sequence
from pathlib import Path

from gepa_stoppers import EvolutionResult, StopReason, evolve, run_sync

from .._exit import Status
from .._input.job import load_job
from .._streams import reserve_stdout
from .._summary import figures, show_result
from .._terminal import note, say


class _ResultKeeper:
    """Keeps the result, which an observer's own exception would not carry."""

    result: EvolutionResult | None = None

    async def on_run_end(self, result: EvolutionResult) -> None:
        self.result = result
        # In a cluster, SIGTERM follows the stop closely. It must not replace the exit status.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def run(file: Path, stop_flags: Sequence[str], as_json: bool) -> Status:
    answer = reserve_stdout() if as_json else None
    # Until the signal stopper takes over, SIGTERM ends a slow import as Ctrl+C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job, keeper = load_job(file, stop_flags), _ResultKeeper()
    job.config.observers.insert(0, keeper)
    try:
        result = run_sync(evolve(job.task, job.trainset, job.valset, config=job.config))
    finally:
        if keeper.result is not None and answer is not None:
            answer(keeper.result.to_dict())
        elif keeper.result is not None:
            _show_ending(keeper.result)
    if not result.interrupted:
        return Status.FINISHED
    if job.config.run_dir is None:
        note("\nThe run file has no run_dir, so this run cannot be resumed.")
    else:
        note(f"\nThe work is kept in {job.config.run_dir}. To resume, run the same command.")
    return Status.INTERRUPTED


def _show_ending(result: EvolutionResult) -> None:
    if result.stop_reason is StopReason.ERROR:
        label = "Error"
    else:
        label = "Interrupted" if result.interrupted else "Stopped"
    say()
    show_result(result, [(label, result.explanation), *figures(result)])
