"""What the charts need of leather beyond its own shapes: any range, tooltips and markers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import leather  # type: ignore[import-untyped]
from markupsafe import Markup

_LETTER_WIDTH = 9


class Point(NamedTuple):
    x: float
    y: float
    tooltip: str = ""
    when: str = ""
    """`x` in words, such as "after 40 evaluations"."""


class Scale(leather.Scale):  # type: ignore[misc]
    """Round ticks for any finite values. leather's own fails on equal, close or huge ones."""

    def __init__(
        self, values: Iterable[float], *, whole: bool = False, prefix: str = "", max_steps: int = 6
    ) -> None:
        exact = [Decimal(repr(value)) for value in values]
        low, high = min(exact), max(exact)
        if low == high:
            margin = abs(low) / 10 or 1
            low, high = low - margin if low else low, high + margin
        rough = max((high - low) / max_steps, Decimal(whole))
        power = Decimal(1).scaleb(rough.adjusted())
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough).normalize()
        if prefix and step.adjusted() == -1:
            step = round(step, 2)  # $0.50, not $0.5
        steps = range(math.floor(low / step), math.ceil(high / step) + 1)
        self._ticks = [step * each for each in steps]
        self._prefix = prefix
        self.middle = float((self._ticks[0] + self._ticks[-1]) / 2)

    def contains(self, value: float) -> bool:
        return self._ticks[0] <= Decimal(repr(value)) <= self._ticks[-1]

    def project(self, value: float | Decimal, start: float, end: float) -> float:
        low, high = self._ticks[0], self._ticks[-1]
        return round(start + (end - start) * float((Decimal(str(value)) - low) / (high - low)), 1)

    def ticks(self) -> list[Decimal]:
        return self._ticks

    def format_tick(self, value: Decimal, index: int, count: int) -> str:
        size = max(map(abs, self._ticks)).adjusted()
        if not value:
            return "0"
        if not -6 <= size < 12:
            return f"{self._prefix}{value.normalize():e}"
        if size >= 5:
            power, suffix = [(3, "k"), (6, "M"), (9, "B")][size // 3 - 1]
            return f"{self._prefix}{value.scaleb(-power).normalize():,f}{suffix}"
        return f"{self._prefix}{value:,f}"


class Plot:
    """One chart. Marks that would hide one another are drawn once, and CSS colours them."""

    def __init__(self, x: Scale, y: Scale, x_name: str, size: tuple[int, int]) -> None:
        self._x, self._y, self._size = x, y, size
        self._chart = leather.Chart()
        self._chart.set_x_scale(x)
        self._chart.set_y_scale(y)
        self._chart.add_x_axis(name=x_name)

    def lines(self, css_class: str, lines: Iterable[Sequence[Point]]) -> None:
        distinct = {tuple(dict.fromkeys(map(self._cell, line))): line for line in lines}
        gap = (None, None)
        points = [point for line in distinct.values() for point in (*self._thinned(line), gap)]
        self._add(points, _Lines(css_class))

    def dots(self, css_class: str, points: Sequence[Point]) -> None:
        self._add(self._thinned(points), _Dots(css_class))

    def marker(self, at: Point, label: str) -> None:
        self._add([at], _VerticalLines("marker", label))

    def pauses(self, points: Sequence[Point]) -> None:
        self._add(self._thinned(points), _VerticalLines("pause"))

    def svg(self, description: str) -> Markup:
        width, height = self._size
        root = Element("svg", {"aria-label": description}, role="img")
        # leather leaves a margin of a twentieth of the width, which is cropped to what labels need.
        crop = width // 20 - 24
        root.set("viewBox", f"{crop} {crop} {width - 2 * crop + 8} {height - 2 * crop}")
        root.append(self._chart.to_svg_group(width, height))
        return Markup(tostring(root, encoding="unicode"))

    def _add(self, points: Sequence[object], shape: leather.Shape) -> None:
        if points:
            self._chart.add_series(leather.Series(points), shape)

    def _thinned(self, points: Sequence[Point]) -> list[Point]:
        """Of the points that would hide one another, the last."""
        return list({self._cell(point): point for point in points}.values())

    def _cell(self, point: Point) -> tuple[float, float]:
        width, height = self._size
        return self._x.project(point.x, 0, width) // 3, self._y.project(point.y, 0, height) // 3


class _Shape(leather.Shape):  # type: ignore[misc]
    def validate_series(self, series: leather.Series) -> None:
        pass

    def legend_to_svg(self, series: leather.Series, palette: object) -> list[object]:
        return []  # The page has the legends, where they can wrap.


class _Lines(_Shape):
    def __init__(self, css_class: str) -> None:
        self._css_class = css_class

    def to_svg(self, *args: Any) -> Element:
        group: Element = leather.Line("currentColor").to_svg(*args)
        group.set("class", f"lines {self._css_class}")
        for path in group:  # There may be thousands, so their style is left to CSS.
            path.attrib = {"d": path.attrib["d"]}
        return group


class _Dots(_Shape):
    def __init__(self, css_class: str) -> None:
        self._css_class = css_class

    def to_svg(
        self, width: int, height: int, x: Scale, y: Scale, series: leather.Series, palette: object
    ) -> Element:
        group: Element = leather.Dots("currentColor").to_svg(width, height, x, y, series, palette)
        group.set("class", f"dots {self._css_class}")
        for circle, datum in zip(group, series.data(), strict=True):
            circle.attrib = {key: circle.attrib[key] for key in ("cx", "cy", "r")}
            circle.set("data-when", datum.row.when)
            SubElement(circle, "title").text = datum.row.tooltip
        return group


class _VerticalLines(_Shape):
    """A line from the top of the plot to the bottom at each point, with any label above it."""

    def __init__(self, css_class: str, label: str = "") -> None:
        self._css_class, self._label = css_class, label

    def to_svg(
        self, width: int, height: int, x: Scale, y: Scale, series: leather.Series, palette: object
    ) -> Element:
        marks = Element("g")
        for datum in series.data():
            at = x.project(datum.x, 0, width)
            mark = SubElement(marks, "g", {"class": self._css_class})
            SubElement(mark, "title").text = datum.row.tooltip
            SubElement(mark, "line", x1=str(at), x2=str(at), y1="-8", y2=str(height))
            if self._label:
                # It ends at the line, unless it would then start outside the chart.
                end = min(width, max(at, _LETTER_WIDTH * len(self._label)))
                text = SubElement(mark, "text", {"text-anchor": "end"}, x=str(end), y="-14")
                text.text = self._label
        return marks
