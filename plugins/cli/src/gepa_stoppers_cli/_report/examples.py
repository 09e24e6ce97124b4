"""Which examples the best fixed, which it broke, and which it still gets wrong."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from gepa_stoppers import RecordedExample, RecordedRun

_PROSE = re.compile(r"[^!-~]")
"""A space, or a letter of a script that may be written without spaces."""
# Those that a reader can learn most from come first.
_RIGHT_OR_WRONG = {
    "worse": "Got worse",
    "wrong": "Still wrong",
    "failed": "Failed",
    "fixed": "Fixed",
    "right": "Already right",
    "unscored": "Not scored",
}
_GRADED = {
    "worse": "Got worse",
    "same": "Unchanged",
    "failed": "Failed",
    "better": "Improved",
    "right": "Already at the top",
    "unscored": "Not scored",
}


class Judged(NamedTuple):
    number: int
    """Its place in its set, from 1."""
    example: RecordedExample
    verdict: str

    @property
    def key(self) -> tuple[str, int]:
        return self.example.set, self.number


class Examples:
    """One run's examples, each with a verdict."""

    def __init__(self, run: RecordedRun) -> None:
        trials = [trial for each in run.examples for trial in (each.seed, each.best) if trial]
        scores = {trial.score for trial in trials if not trial.failed}
        self.top_score, self.top_score_origin = _top_score(run, scores)
        self.is_graded = not scores <= {0, self.top_score}
        """Whether there are scores between right and wrong, so that neither word would do."""
        self.verdicts = _GRADED if self.is_graded else _RIGHT_OR_WRONG
        self.main_field = _main_field(run)
        """The field that tells a reader which example a row is about."""

        seen: Counter[str] = Counter()
        judged = []
        for example in run.examples:
            seen[example.set] += 1
            judged.append(Judged(seen[example.set], example, self._verdict(example)))
        self.judged = sorted(judged, key=self._rank)
        """By verdict, then score. The sets take turns, so a page cut short has some of each."""

    def _verdict(self, example: RecordedExample) -> str:
        seed, best = example.seed, example.best
        if any(trial and trial.failed for trial in (seed, best)):
            return "failed"
        if seed is None or best is None:
            return "unscored"
        if best.score < seed.score:
            return "worse"
        if seed.score >= self.top_score:
            return "right"
        if best.score > seed.score:
            return "better" if self.is_graded else "fixed"
        return "same" if self.is_graded else "wrong"

    def _rank(self, judged: Judged) -> tuple[int, float, int]:
        best = judged.example.best
        return list(self.verdicts).index(judged.verdict), best.score if best else 0, judged.number


def _top_score(run: RecordedRun, scores: set[float]) -> tuple[float, str]:
    """The score at which an example is right, and where that comes from."""
    if run.perfect_score is not None:
        return run.perfect_score, "the run's perfect_score"
    if all(0 <= score <= 1 for score in scores):
        return 1.0, "since the run has no perfect_score and every score is from 0 to 1"
    return max(scores), "the highest score here, since the run has no perfect_score"


def _main_field(run: RecordedRun) -> str | None:
    """`input`, or else the field with the most prose. A long id has none, and so is not chosen."""
    prose: Counter[str] = Counter()
    for example in run.examples:
        prose.update({name: len(_PROSE.findall(text)) for name, text in example.fields.items()})
    return "input" if "input" in prose else max(prose, key=prose.__getitem__, default=None)
