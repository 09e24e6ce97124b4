"""The page's charts: score by iteration and by spend, the family tree, and spend over time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from markupsafe import Markup

from gepa_stoppers import Candidate, EvolutionResult, RecordedRun, Result, StopperState, StopReason

from .._formatting import counted, duration
from .lineage import Lineage
from .numbers import dollars
from .plot import Plot, Point, Scale
from .spending import Attempt

# Text shrinks with its chart, so one that spans the page is drawn at both sizes, and CSS picks.
_WIDE, _NARROW = (1000, 380), (390, 270)
_MAX_LABEL_LENGTH = 36

Totals = StopperState | Result


class _Measure(NamedTuple):
    """One way to say how far a run has gone."""

    name: str
    of: Callable[[Totals], float]
    to_text: Callable[[Totals], str]
    whole: bool = False
    prefix: str = ""

    def scale(self, values: list[float], max_steps: int = 6) -> Scale:
        return Scale([0, *values], whole=self.whole, prefix=self.prefix, max_steps=max_steps)


def _iterations(at: Totals) -> int:
    return at.total_iterations if isinstance(at, Result) else at.iteration


def _counting(name: str, noun: str, of: Callable[[Totals], int]) -> _Measure:
    return _Measure(name, of, lambda at: counted(of(at), noun), whole=True)


def _spend_measures(result: Result, unit: str) -> Iterator[_Measure]:
    if result.cost:
        yield _Measure(
            "Cost", lambda at: at.cost or 0, lambda at: dollars(at.cost or 0), prefix="$"
        )
    if result.total_tokens:
        yield _counting("Tokens", "token", lambda at: at.total_tokens)
    if result.total_evaluations:
        yield _counting(f"{unit.capitalize()}s", unit, lambda at: at.total_evaluations)


def _time(result: Result) -> _Measure:
    elapsed = result.elapsed_seconds
    unit, size = (
        ("Hours", 3600) if elapsed > 7200 else ("Minutes", 60) if elapsed > 120 else ("Seconds", 1)
    )
    return _Measure(
        unit, lambda at: at.elapsed_seconds / size, lambda at: duration(at.elapsed_seconds)
    )


class Charts:
    """Draws one run. Every chart along its course marks where it paused and where it stopped."""

    def __init__(
        self, run: RecordedRun, pauses: list[Attempt], score: Callable[[float], str], unit: str
    ) -> None:
        self._run, self._pauses, self._score = run, pauses, score
        self._spend_measures = list(_spend_measures(run.result, unit))

    def by_iteration(self) -> list[Markup]:
        along, bests = _counting("Iteration", "iteration", _iterations), self._successive_bests()
        others = sorted(set(self._run.candidates) - set(bests), key=lambda each: each.iteration)
        title = "Validation score by iteration"
        return [
            self._best_score_plot(along, bests, others, size).svg(title)
            for size in (_WIDE, _NARROW)
        ]

    def by_spend(self) -> list[Markup]:
        result, bests = self._run.result, self._successive_bests()
        return [
            self._best_score_plot(along, bests, [], _NARROW).svg(
                f"Best score against {along.name.lower()}"
            )
            for along in (*self._spend_measures, _time(result))
        ]

    def over_time(self) -> list[tuple[str, Markup]]:
        """Each kind of spend, with its name."""
        time, charts = _time(self._run.result), []
        for spend in self._spend_measures:
            points = [
                Point(time.of(at), spend.of(at), spend.to_text(at), f"after {time.to_text(at)}")
                for at in self._run.timeline
            ]
            plot = self._plot(time, spend.scale([point.y for point in points]), _NARROW)
            plot.lines("best", [_staircase([Point(0, 0), *points])])
            plot.dots("sample", points)
            charts.append((spend.name, plot.svg(f"{spend.name} over time")))
        return charts

    def family_tree(self, lineage: Lineage) -> list[Markup]:
        places = {
            candidate: self._point(candidate, generation, f"in generation {generation:,}")
            for candidate, generation in lineage.generations.items()
        }
        x = Scale((place.x for place in places.values()), whole=True)
        y = Scale(place.y for place in places.values())
        line = set(lineage.line)
        others = [candidate for candidate in places if candidate not in line]
        plots = [Plot(x, y, "Generation", size) for size in (_WIDE, _NARROW)]
        for plot in plots:
            for css_class, members in ("other", others), ("best", lineage.line):
                edges = ((places[each], places[c]) for c in members for each in lineage.parents(c))
                plot.lines(css_class, edges)
                plot.dots(css_class, [places[candidate] for candidate in members])
            plot.dots("merge", [place for c, place in places.items() if len(c.parent_ids) > 1])
        return [plot.svg("The candidates' family tree") for plot in plots]

    def _successive_bests(self) -> list[Candidate]:
        result, best = self._run.result, self._run.best
        assert isinstance(result, EvolutionResult)
        assert best is not None
        accepted = {
            0,
            *(each.iteration_number for each in result.iteration_history if each.accepted),
        }
        # A resumed run may rescore its candidates, and then the last accepted may not be the best.
        earlier = (each for each in self._run.candidates if each.iteration < best.iteration)
        return [*(each for each in earlier if each.iteration in accepted), best]

    def _best_score_plot(
        self,
        along: _Measure,
        bests: list[Candidate],
        others: list[Candidate],
        size: tuple[int, int],
    ) -> Plot:
        def point(candidate: Candidate) -> Point:
            state = self._run.states[candidate.iteration]
            return self._point(candidate, along.of(state), f"after {along.to_text(state)}")

        plot = self._plot(along, Scale(each.score for each in (*bests, *others)), size)
        steps = list(map(point, bests))
        plot.dots("other", list(map(point, others)))
        plot.lines("best", [_staircase([*steps, Point(along.of(self._run.result), steps[-1].y)])])
        plot.dots("best", steps)
        return plot

    def _plot(self, along: _Measure, y: Scale, size: tuple[int, int]) -> Plot:
        def ending(result: Result) -> Point:
            return Point(along.of(result), y.middle, result.explanation[:200])

        run = self._run
        ends = [along.of(run.result), *map(along.of, run.states)]
        # Side by side, labels such as "$0.0025" need more room than counts do.
        x = along.scale(ends, max_steps=6 if size == _WIDE else 5 if along.whole else 3)
        plot = Plot(x, y, along.name, size)
        plot.pauses([ending(attempt.result) for attempt in self._pauses])
        plot.marker(ending(run.result), _stop_label(run))
        return plot

    def _point(self, candidate: Candidate, x: float, when: str) -> Point:
        tooltip = f"{Lineage.label(candidate)}: {self._score(candidate.score)}"
        return Point(x, candidate.score, tooltip, when)


def _staircase(points: list[Point]) -> list[Point]:
    """Each value holds until the next."""
    pairs = itertools.pairwise(points)
    return [points[0], *(corner for a, b in pairs for corner in (Point(b.x, a.y), b))]


def _stop_label(run: RecordedRun) -> str:
    if run.status not in ("finished", "interrupted"):
        return "so far" if run.status == "running" else run.status
    if run.result.stop_reason is StopReason.COMPLETED:
        return "ended"
    names = ", ".join(dict.fromkeys(cause.name for cause in run.result.stopped_by))
    label = f"{'stopped' if run.status == 'finished' else run.status}: "
    label += names or run.result.stop_reason.value
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 1]}…"
