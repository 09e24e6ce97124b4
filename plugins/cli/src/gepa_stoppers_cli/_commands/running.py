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


class _Witness:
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
    job, witness = load_job(file, stop_flags), _Witness()
    job.config.observers.insert(0, witness)
    try:
        result = run_sync(evolve(job.task, job.trainset, job.valset, config=job.config))
    finally:
        if witness.result is not None and answer is not None:
            answer(witness.result.to_dict())
        elif witness.result is not None:
            say()
            ending = (_ending(witness.result), witness.result.explanation)
            show_result(witness.result, [ending, *figures(witness.result)])
    if not result.interrupted:
        return Status.FINISHED
    if job.config.run_dir is None:
        note("\nThe run file has no run_dir, so this run cannot be resumed.")
    else:
        note(f"\nThe work is kept in {job.config.run_dir}. To resume, run the same command.")
    return Status.INTERRUPTED


def _ending(result: EvolutionResult) -> str:
    if result.stop_reason is StopReason.ERROR:
        return "Error"
    return "Interrupted" if result.interrupted else "Stopped"
