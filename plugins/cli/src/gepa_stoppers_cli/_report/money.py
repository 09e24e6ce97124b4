"""The page's one way to spell money, which is fine enough for rows to add up to their total."""

from __future__ import annotations

import re
from dataclasses import replace

from gepa_stoppers import RecordedRun, Result

from .._formatting import precise_dollars

# As in "$0.35 of $0.40 spent ($0.02 of it estimated)".
_SPENT = re.compile(r"\$([\d,]+\.\d+)(?= of \$[\d,.]+ spent)")
_ESTIMATED = re.compile(r"(?<= spent \()\$([\d,]+\.\d+)(?= of it estimated)")


def dollars(amount: float | None) -> str:
    return precise_dollars(amount and max(amount, 0.0))  # A difference may be just under 0.


def respelled(run: RecordedRun) -> RecordedRun:
    """A cost limit rounds the run's total in its own way, which would read as a second amount."""
    limits = (replace(it, explanation=_text(it.explanation, run.result)) for it in run.limits)
    return replace(
        run,
        result=_result(run.result),
        attempt_results=tuple(map(_result, run.attempt_results)),
        limits=tuple(limits),
    )


def _result(result: Result) -> Result:
    causes = (replace(each, reason=_text(each.reason, result)) for each in result.stopped_by)
    return replace(result, explanation=_text(result.explanation, result), stopped_by=tuple(causes))


def _text(text: str, totals: Result) -> str:
    return _with(_ESTIMATED, totals.estimated_cost, _with(_SPENT, totals.cost or 0.0, text))


def _with(pattern: re.Pattern[str], amount: float, text: str) -> str:
    def respell(found: re.Match[str]) -> str:
        decimals = len(found[1].partition(".")[2])
        return dollars(amount) if found[1] == f"{amount:,.{decimals}f}" else found[0]

    return pattern.sub(respell, text)
