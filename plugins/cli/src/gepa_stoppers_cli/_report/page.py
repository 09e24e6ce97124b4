"""Fills the templates. Jinja escapes every value but the charts, which ElementTree has escaped."""

from __future__ import annotations

import base64
import functools
import hashlib
import re
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import jinja2
from markupsafe import Markup

from gepa_stoppers import EvolutionError, EvolutionResult, Limit, RecordedRun, StopReason, read_run

from .._formatting import (
    ROUNDING_ERROR,
    cost_text,
    counted,
    duration,
)
from .._labels import scores_by_label
from .._summary import (
    UNTESTED,
    is_undecided,
    limit_text,
    limits_lag,
    limits_shown,
    remarks_on,
    undecided,
)
from . import iterations, spending
from .calls import Calls
from .charts import Charts
from .diff import compare
from .examples import Examples
from .lineage import Lineage
from .numbers import Scores, dollars, with_precise_costs

_MAX_BYTES = 9_500_000
"""Many mail servers refuse an attachment of over 10 MB."""
_MAX_STEPS = 25

Key = TypeVar("Key")

# A browser would hide or drop these, so each is shown as its Unicode picture.
_HIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
_RETURN_OR_SURROGATE = re.compile("[\r\ud800-\udfff]")


def write_report(run_dir: Path) -> Path:
    """Write report.html in `run_dir`, whatever state the run is in, and give its path."""
    folder = run_dir.resolve()
    # Not the whole path, since the page is for sending to others.
    page = render(read_run(run_dir), name=f"{folder.parent.name}/{folder.name}")
    path = run_dir / "report.html"
    try:
        path.write_bytes(page)
    except OSError as error:
        raise EvolutionError(f"cannot write {path}: {error.strerror}") from error
    return path


def render(run: RecordedRun, name: str) -> bytes:
    """The page is measured without its long lists, which then share the room that is left."""
    page, context = (
        _environment().get_template("report.html"),
        _context(with_precise_costs(run), name),
    )
    bare = page.render(context, step_diffs={}, proposals={}, example_rows={}, call_rows={})
    lists = _long_lists(context, ByteBudget(_MAX_BYTES - len(encoded(bare))))
    return encoded(page.render(context, **lists))


def _long_lists(context: dict[str, Any], budget: ByteBudget) -> dict[str, object]:
    """An evolution's calls get up to a quarter, and its diffs a tenth of what is left.

    Texts and examples each get half of the rest, or what the other does not use.
    """
    macros: Any = _environment().get_template("rows.html").make_module(context)
    diffs = ((step, macros.step_diff(step)) for step in reversed(context["steps"]))
    texts = ((each.number, macros.proposal(each)) for each in context["iterations"])
    calls = ((each.number, macros.call_row(each)) for each in context["calls"].to_list())
    rows = [(each.key, macros.example_row(each)) for each in context["examples"].judged]

    call_rows = budget.take(calls, keep_free=budget.left * 3 // 4 if context["evolution"] else 0)
    step_diffs = budget.take(diffs, keep_free=budget.left * 9 // 10)
    for_examples = min(budget.left // 2, sum(len(encoded(row)) for _, row in rows))
    proposals = budget.take(texts, keep_free=for_examples)
    return {
        "call_rows": call_rows,
        "step_diffs": step_diffs,
        "proposals": proposals,
        "example_rows": budget.take(rows),
    }


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        score=jinja2.pass_context(lambda page, *values: page["scores"].rounded(*values)),
        precise=jinja2.pass_context(lambda page, *values: page["scores"].precise(*values)),
        gain=Scores.gain,
        grouped="{:,}".format,
        counted=counted,
        percent=lambda share: f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{100 * share:.3g}%",
        http_error=lambda status: f"HTTP {status}" if status and status >= 400 else "",
        dollars=dollars,
        cost_text=functools.partial(cost_text, to_text=dollars),
        duration=duration,
        limit_text=limit_text,
    )
    environment.tests.update(
        undecided=is_undecided,
        altered=is_altered,
        money=lambda amount: amount > ROUNDING_ERROR,
    )
    script = (resources.files(__package__) / "templates/report.js").read_text(encoding="utf-8")
    environment.globals.update(
        remarks_on=remarks_on,
        untested=UNTESTED,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return environment


def _context(run: RecordedRun, name: str) -> dict[str, Any]:
    scores = Scores(run)
    evolution = run.result if isinstance(run.result, EvolutionResult) else None
    lineage = Lineage(run) if run.best and run.states else None
    history = iterations.iterations_of(run)
    listed = iterations.to_list(history)
    calls = Calls(run)
    unit = _unit(run, calls)
    attempts = spending.attempts_of(run)
    pauses = spending.pauses(attempts)
    charts = Charts(run, pauses, scores.rounded, unit)
    has_progress = lineage and run.result.total_iterations
    return {
        "name": name,
        "run": run,
        "status": _status(run),
        "unit": unit,
        "scores": scores,
        "compare": functools.cache(compare),  # The page is rendered twice.
        "result": run.result,
        "evolution": evolution,
        "test": evolution and evolution.test,
        "limits": [(limit, _fired(limit, run)) for limit in limits_shown(run)],
        "limits_lag": limits_lag(run),
        "models": spending.by_model(run),
        "attempts": attempts,
        "pauses": pauses,
        "calls": calls,
        "examples": Examples(run),
        "labels": scores_by_label(run.examples),
        "undecided": undecided(run.examples),
        "history": {each.number: each for each in history},
        "iterations": listed,
        "listed": {each.number for each in listed},
        "stages": iterations.stages_of(run, listed),
        "outcomes": iterations.outcomes_of(history),
        "lineage": lineage,
        "steps": lineage.line[1:][-_MAX_STEPS:] if lineage else [],
        "by_iteration": has_progress and charts.by_iteration(),
        "by_spend": has_progress and charts.by_spend(),
        "family_tree": lineage and run.candidates[1:] and charts.family_tree(lineage),
        "over_time": not evolution and charts.over_time(),
    }


def _status(run: RecordedRun) -> str:
    """A search is meant to end on a stopper. A stopped run with no score was cut off instead."""
    result = run.result
    is_cut_off = result.stop_reason is StopReason.STOPPER_TRIGGERED and result.final_score is None
    return "cut off" if run.status == "finished" and is_cut_off else run.status


def _unit(run: RecordedRun, calls: Calls) -> str:
    """What to call the run's evaluations."""
    are_calls = bool(calls.sent) and run.result.total_evaluations in (0, len(calls.sent))
    is_search = isinstance(run.result, EvolutionResult)
    return "call" if run.kind == "command" or (are_calls and not is_search) else "evaluation"


def _fired(limit: Limit, run: RecordedRun) -> bool:
    """Stoppers that share a name are told apart by what they said."""
    said = [cause.reason for cause in run.result.stopped_by if cause.name == limit.name]
    namesakes = sum(other.name == limit.name for other in run.limits)
    return len(said) >= namesakes or limit.explanation in said


def encoded(html: str) -> bytes:
    pictured = _HIDDEN.sub(lambda found: chr(0x2400 + ord(found[0])), html)
    return pictured.encode(errors="backslashreplace")


def is_altered(text: str) -> bool:
    """Whether a browser will hold something other than `text`. It turns returns into newlines."""
    return bool(_HIDDEN.search(text) or _RETURN_OR_SURROGATE.search(text))


class ByteBudget:
    """The bytes that the page may still grow by."""

    def __init__(self, size: int) -> None:
        self.left = size

    def take(self, pieces: Iterable[tuple[Key, str]], *, keep_free: int = 0) -> dict[Key, str]:
        """Each piece of HTML that fits, so give the most wanted first."""
        taken = {}
        for key, html in pieces:
            if (size := len(encoded(html))) <= self.left - keep_free:
                taken[key] = html
                self.left -= size
        return taken
