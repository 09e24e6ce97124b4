"""`eval`: runs a comparison under the policy, and says how it ended."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from gepa_stoppers import Result, StopReason, Supervisor, run_sync

from .._eval.contenders import prepare_comparison, read_request
from .._eval.scoring import Contender, score_all
from .._eval.table import failures_in, rows_of, show_rows
from .._exit import Status
from .._formatting import spend
from .._input.job import Job, load_job
from .._input.tasks import inputs_of, scorer_rows
from .._shutdown import ExitGuard, treat_sigterm_as_ctrl_c
from .._streams import reserve_stdout
from .._summary import as_dict, ending_label
from .._terminal import columns, note, say, show
from .run import ResultKeeper


def evaluate(
    file: Path,
    data: Path | None,
    texts: Sequence[Path],
    vs_flags: Sequence[str],
    stop_flags: Sequence[str],
    set_flags: Sequence[str],
    as_json: bool,
) -> Status:
    answer = reserve_stdout() if as_json else None
    treat_sigterm_as_ctrl_c()
    request = read_request(file, data, texts, vs_flags, set_flags)
    job, keeper = load_job(file, stop_flags, set_flags), ResultKeeper()
    with job.meter or nullcontext():
        examples, contenders = prepare_comparison(job, request)
        try:
            run_sync(_supervised(job, contenders, examples, keeper))
        finally:
            if keeper.result is not None:
                _report(job, contenders, examples, keeper.result, answer)
    assert keeper.result is not None
    return _conclude(job, contenders, keeper.result)


async def _supervised(
    job: Job, contenders: list[Contender], examples: list[Any], keeper: ResultKeeper
) -> None:
    config = job.config
    if config.run_dir is not None:
        config.run_dir.mkdir(0o700, parents=True, exist_ok=True)  # As private as `run` makes it.
    async with Supervisor(
        config.stop_callbacks,
        run_dir=config.run_dir and config.run_dir / "eval",
        observers=[keeper, ExitGuard(), *config.observers],
        plugins=config.plugins,
        kind="eval",
    ) as run:
        await score_all(run, contenders, examples, config.max_concurrent_evals)


def _report(
    job: Job,
    contenders: list[Contender],
    examples: list[Any],
    result: Result,
    answer: Callable[[object], None] | None,
) -> None:
    perfect_score = job.config.perfect_score
    if perfect_score is None:
        perfect_score = getattr(job.task, "perfect_score", None)
    rows = rows_of(contenders, inputs_of(job.task, examples), perfect_score)
    if answer is not None:
        answer({"rows": rows, "result": as_dict(result)})
        return
    ending = []
    if _was_cut_short(contenders) and result.stop_reason is not StopReason.ERROR:
        ending.append((ending_label(result), result.explanation))
    say()
    show_rows(rows)
    say()
    show(columns([*ending, *failures_in(rows), *scorer_rows(job.task), ("Spent", spend(result))]))


def _conclude(job: Job, contenders: list[Contender], result: Result) -> Status:
    has_failures = any(each.failures for each in contenders)
    if not (has_failures or _was_cut_short(contenders)):
        return Status.FINISHED
    if job.config.run_dir is None:
        note("\nThe run file has no run_dir, so these scores are not kept.")
    elif result.interrupted or not _was_cut_short(contenders):
        note("\nThe scores are kept. To score the rest, run the same command.")
    else:
        note("\nThe scores are kept. To score the rest, raise the limit with --stop.")
    if result.interrupted:
        return Status.INTERRUPTED
    return Status.FAILED if has_failures else Status.FINISHED


def _was_cut_short(contenders: list[Contender]) -> bool:
    return any(len(it.unscored) > len(it.failures) and not it.mostly_failed for it in contenders)
