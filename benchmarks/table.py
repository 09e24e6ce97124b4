"""The table of results, as Markdown."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .engines import ADK, GEPA, OURS

AI_QUERY = "ai-query"
CONTESTANTS = (OURS, GEPA, ADK, AI_QUERY)


@dataclass(frozen=True)
class Row:
    measure: str
    figures: Mapping[str, str]
    """By contestant. One that has no such thing is left out."""
    ratio: str = ""
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        figures = (self.figures.get(name, "") for name in CONTESTANTS)
        verdict = {True: "met", False: "**missed**", None: ""}[self.met]
        return _line([self.measure, *figures, self.ratio, self.target, verdict])


def heading() -> str:
    titles = ["Measure", *CONTESTANTS, "Ratio", "Target", "Result"]
    return f"{_line(titles)}\n{_line('---' for _ in titles)}"


def duration(seconds: float) -> str:
    if seconds < 0.001:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
