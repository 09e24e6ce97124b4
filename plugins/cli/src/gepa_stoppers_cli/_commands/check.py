"""`check`: validates a run file, and shows its policy and estimate."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gepa_stoppers import estimate, preflight

from .._exit import Status
from .._forecast import estimate_rows
from .._formatting import counted
from .._input.job import load_job
from .._input.run_file import holds_a_run
from .._input.tasks import scorer_rows
from .._terminal import columns, literal, note, say, show
from .list import draw


def check_run_file(file: Path, stop_flags: Sequence[str], set_flags: Sequence[str]) -> Status:
    job = load_job(file, stop_flags, set_flags)
    config = job.config
    policy = preflight(job.task, **job.sets, config=config)
    expected = estimate(job.task, **job.sets, config=config)
    described = {name: _describe(examples) for name, examples in job.sets.items()}
    rows = [
        ("Components", ", ".join(job.task.components)),
        *scorer_rows(job.task),
        ("Trainset", described["trainset"]),
        ("Valset", described.get("valset", "the trainset")),
        ("Testset", described.get("testset", "none, so a gain will not be tested")),
        ("Journal", _journal(config.run_dir)),
    ]
    if job.meter:
        rows.append(("Meter", "on: every model call is reserved and counted"))
    show(columns(rows))
    say()
    tree = draw("Stops on any of", policy)
    if expected.max_iterations is not None:
        tree.add(literal(f"max_iterations: {expected.max_iterations:,}"))
    if expected.patience:
        tree.add(literal(f"patience: {expected.patience:,}"))
    show(tree)
    say()
    show(columns(estimate_rows(expected)))
    for warning in expected.warnings:
        note(f"Warning: {warning}", "yellow")
    say(f"\n{file} is valid. Nothing was spent.", "green")
    return Status.FINISHED


def _describe(examples: list[Any]) -> str:
    count = counted(len(examples), "example")
    return f"{count} with {', '.join(examples[0])}" if isinstance(examples[0], dict) else count


def _journal(run_dir: Path | None) -> str:
    if run_dir is None:
        return "none. Set run_dir to keep paid work."
    return f"{run_dir} ({'to be resumed' if holds_a_run(run_dir) else 'new'})"
