"""How the page writes scores and money."""

from __future__ import annotations

import re
from dataclasses import replace

from gepa_stoppers import EvolutionResult, RecordedRun, Result

from .._formatting import FULL_MARKS, digits_to_distinguish, precise_dollars

_TABLE_DIGITS = 6

# As in "$0.35 of $0.40 spent ($0.02 of it estimated)".
_SPENT = re.compile(r"\$([\d,]+\.\d+)(?= of \$[\d,.]+ spent)")
_ESTIMATED = re.compile(r"(?<= spent \()\$([\d,]+\.\d+)(?= of it estimated)")


class Scores:
    """Writes one run's scores, so that different ones look different and none looks perfect."""

    def __init__(self, run: RecordedRun) -> None:
        self._full_marks = set(FULL_MARKS)
        if run.perfect_score is not None:
            self._full_marks.add(run.perfect_score)
        compared = [{run.candidates[0].score, run.best.score}] if run.best else []
        if isinstance(run.result, EvolutionResult) and (test := run.result.test):
            compared.append({test.seed_score, test.best_score})
        # Among thousands of candidates two are always close, so these get only so many digits.
        crowd = {candidate.score for candidate in run.candidates}
        self._digits = max(
            [
                digits_to_distinguish(crowd, _significant, least=3, most=_TABLE_DIGITS),
                *(digits_to_distinguish(pair, _significant, least=3) for pair in compared),
            ]
        )

    def rounded(self, value: float) -> str:
        return _significant(value, self._digits_for(value, self._digits))

    def precise(self, value: float, beside: float | None = None) -> str:
        """For a table: more digits, but no trailing zeros."""
        digits = self._digits_for(value, max(self._digits, _TABLE_DIGITS), beside)
        return f"{value:,.{max(digits, _whole_digits(value))}g}"

    @staticmethod
    def gain(value: float) -> str:
        return _significant(
            value, digits_to_distinguish({value, *FULL_MARKS}, _significant, least=3), sign="+"
        )

    def _digits_for(self, value: float, least: int, beside: float | None = None) -> int:
        values = {value, value if beside is None else beside, *self._full_marks}
        return digits_to_distinguish(values, _significant, least)


def _significant(value: float, digits: int, sign: str = "") -> str:
    return f"{value:{sign}#,.{max(digits, _whole_digits(value))}g}".removesuffix(".")


def _whole_digits(value: float) -> int:
    """How many digits it takes to do without an exponent, unless the value is huge."""
    return len(f"{abs(value):.0f}") if abs(value) < 1e12 else 0


def dollars(amount: float | None) -> str:
    """Fine enough for rows to add up to their total."""
    return precise_dollars(amount and max(amount, 0.0))  # A difference may be just under 0.


def with_precise_costs(run: RecordedRun) -> RecordedRun:
    """Rewrites the run's cost, wherever a limit's explanation has it, as the page writes money.

    A limit rounds in its own way, and one total that is rounded in two ways reads as two amounts.
    """
    limits = (
        replace(it, explanation=_precise_text(it.explanation, run.result)) for it in run.limits
    )
    return replace(
        run,
        result=_precise_result(run.result),
        attempt_results=tuple(map(_precise_result, run.attempt_results)),
        limits=tuple(limits),
    )


def _precise_result(result: Result) -> Result:
    causes = (
        replace(each, reason=_precise_text(each.reason, result)) for each in result.stopped_by
    )
    return replace(
        result, explanation=_precise_text(result.explanation, result), stopped_by=tuple(causes)
    )


def _precise_text(text: str, totals: Result) -> str:
    return _replace_amount(
        _ESTIMATED, totals.estimated_cost, _replace_amount(_SPENT, totals.cost or 0.0, text)
    )


def _replace_amount(pattern: re.Pattern[str], amount: float, text: str) -> str:
    def precise(found: re.Match[str]) -> str:
        decimals = len(found[1].partition(".")[2])
        return dollars(amount) if found[1] == f"{amount:,.{decimals}f}" else found[0]

    return pattern.sub(precise, text)
