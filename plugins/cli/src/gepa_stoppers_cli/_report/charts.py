"""The page's charts: score by iteration, score by each kind of spend, and the family tree."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from gepa_stoppers import Candidate, EvolutionResult, RecordedRun

from .lineage import Lineage
from .plot import Plot, Point, Scale

_WIDE, _HALF = (1000, 400), (490, 270)
_LONGEST_LABEL = 40


class Charts(NamedTuple):
    by_iteration: Markup
    by_spend: list[Markup]
    family_tree: Markup


class _Spend(NamedTuple):
    name: str
    at_boundaries: Sequence[float]
    total: float
    whole: bool = False
    prefix: str = ""


def draw(run: RecordedRun, lineage: Lineage, score: Callable[[float], str]) -> Charts:
    def point(candidate: Candidate, x: float) -> Point:
        return Point(x, candidate.score, f"{lineage.label(candidate)}: {score(candidate.score)}")

    assert isinstance(run.result, EvolutionResult)
    accepted = {0, *(r.iteration_number for r in run.result.iteration_history if r.accepted)}
    # A resumed run may rescore its candidates, and then the last one accepted may not be the best.
    last = lineage.line[-1].iteration
    accepted = {last, *(number for number in accepted if number < last)}
    ever_best = [c for c in run.candidates if c.iteration in accepted]
    others = [c for c in run.candidates if c.iteration not in accepted]

    iterations = run.result.total_iterations
    x, y = Scale([0, iterations], whole=True), Scale(c.score for c in run.candidates)
    plot = Plot(x, y, "Iteration", _WIDE)
    plot.dots("other", [point(c, c.iteration) for c in others])
    _climb(plot, run, [point(c, c.iteration) for c in ever_best], iterations)
    by_iteration = plot.svg("Validation score by iteration")

    by_spend, y = [], Scale(c.score for c in ever_best)
    for spend in _spends(run):
        bests = [point(c, spend.at_boundaries[c.iteration]) for c in ever_best]
        x = Scale([0, spend.total, *(p.x for p in bests)], whole=spend.whole, prefix=spend.prefix)
        plot = Plot(x, y, spend.name, _HALF)
        _climb(plot, run, bests, spend.total)
        by_spend.append(plot.svg(f"Best score against {spend.name.lower()}"))

    places = {c: point(c, generation) for c, generation in lineage.generations.items()}
    return Charts(by_iteration, by_spend, _family_tree(lineage, places))


def _climb(plot: Plot, run: RecordedRun, bests: list[Point], end: float) -> None:
    """The best score as a staircase, up to where the run stopped."""
    stop = Point(end, bests[-1].y, run.result.explanation[:200])
    corners = [
        corner
        for best, following in itertools.pairwise([*bests, stop])
        for corner in (best, Point(following.x, best.y))
    ]
    plot.marker(stop, _stop_label(run))
    plot.lines("best", [corners])
    plot.dots("best", bests)


def _stop_label(run: RecordedRun) -> str:
    if run.status not in ("finished", "interrupted"):
        return "so far" if run.status == "running" else run.status
    names = ", ".join(dict.fromkeys(cause.name for cause in run.result.stopped_by))
    label = f"{'stopped' if run.status == 'finished' else run.status}: "
    label += names or run.result.stop_reason.value
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def _spends(run: RecordedRun) -> Iterator[_Spend]:
    result, states = run.result, run.states
    if result.cost:
        yield _Spend("Cost", [state.cost for state in states], result.cost, prefix="$")
    if tokens := result.total_tokens:
        yield _Spend("Tokens", [state.total_tokens for state in states], tokens, whole=True)
    evaluations = [state.total_evaluations for state in states]
    yield _Spend("Evaluations", evaluations, result.total_evaluations, whole=True)
    elapsed = result.elapsed_seconds
    unit, size = (
        ("Hours", 3600) if elapsed > 7200 else ("Minutes", 60) if elapsed > 120 else ("Seconds", 1)
    )
    yield _Spend(unit, [state.elapsed_seconds / size for state in states], elapsed / size)


def _family_tree(lineage: Lineage, places: dict[Candidate, Point]) -> Markup:
    x = Scale((place.x for place in places.values()), whole=True)
    plot = Plot(x, Scale(place.y for place in places.values()), "Generation", _WIDE)
    line = set(lineage.line)
    others = [candidate for candidate in places if candidate not in line]
    for css_class, members in ("other", others), ("best", lineage.line):
        edges = ((places[parent], places[c]) for c in members for parent in lineage.parents(c))
        plot.lines(css_class, edges)
        plot.dots(css_class, [places[candidate] for candidate in members])
    plot.dots("merge", [place for c, place in places.items() if len(c.parent_ids) > 1])
    return plot.svg("The candidates' family tree")
