"""Finds the examples in the rows of a table or sheet. What could be misread is refused."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

from .._formatting import counted

SAMPLE = 50
"""How many rows decide the separator and the table's width."""
NO_HEADER = "If the header is missing, name the columns with `columns` in the run file"
_NUMBER = re.compile(r"[-+]?[$€£]?\d[\d.,\s]*%?")
_NAME = re.compile(r"[^\W\d]\w*( \w+)?")
_BRACKETED = re.compile(r"[(\[][^\s\d,]+[)\]]")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)


class Example(dict[str, str]):
    """A row. Its keys are the column names in lower case, and it answers to them in any case."""

    __slots__ = ()

    def __getitem__(self, name: str) -> str:
        return super().__getitem__(str(name).lower())

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(str(name).lower(), default)


class _Row(NamedTuple):
    where: str
    """As in "line 3" of a text, or "row 3" of a sheet."""
    cells: list[str]
    after_blank: bool

    @property
    def extent(self) -> int:
        """The number of cells, up to the last that holds something."""
        return max(place for place, cell in enumerate(self.cells, 1) if cell)


def filled_rows(unit: str, records: Iterable[tuple[int, list[str]]]) -> Iterator[_Row]:
    """The rows that hold something. Each record has its number, which counts in `unit`s."""
    after_blank = False
    for number, raw in records:
        # A text of several lines may be code, whose indentation matters.
        cells = [cell if "\n" in cell else cell.strip() for cell in raw]
        if any(cells):
            yield _Row(f"{unit} {number}", cells, after_blank)
        after_blank = not any(cells)


def examples_of(
    rows: list[_Row], names: Sequence[str] | None = None, if_too_wide: str = ""
) -> list[Example]:
    """`names` stand in for a header. `if_too_wide` is advice for a row with too many cells."""
    if not rows:
        return []
    if names is None:
        header, *body = rows[_header_place(rows[:SAMPLE], if_too_wide) :]
        body = _without_repeats(header, body)
        _refuse_title_as_header(header, body)
    else:
        header = _Row("the run file's columns", [name.lower() for name in names], False)
        body = [row for row in rows if [cell.lower() for cell in row.cells] != header.cells]
        if body and body[0].extent == 1 and median(row.extent for row in body) > 1:
            raise _row_error(body[0], "may be a title. Remove it, or move it among the examples")
    columns, width = _columns(header, body), header.extent
    has = f"the header on {header.where} has" if names is None else f"{header.where} name"
    for row in body:
        if len(row.cells) < width or any(row.cells[width:]):
            cells = counted(len(row.cells), "cell")
            problem = f"has {cells}, but {has} {width}"
            raise _row_error(row, problem + if_too_wide * (len(row.cells) > width))
    if width > 1 and len(body) > 1:
        _refuse_units_and_totals(body)
    return [Example((name, row.cells[place]) for name, place in columns.items()) for row in body]


def _header_place(rows: list[_Row], if_too_wide: str) -> int:
    """The first row as wide as the table, if whatever stands above it is plainly a heading."""
    extents = Counter(row.extent for row in rows)
    width = max(extents, key=lambda extent: (extents[extent], extent))
    place = next(place for place, row in enumerate(rows) if row.extent >= width)
    titles = all(row.extent == 1 and " " in row.cells[0] for row in rows[:place])
    # With an empty row close below, the wide row may be one more detail of the heading.
    gap_below = any(row.after_blank for row in rows[place + 1 : place + 6])
    if place == 0 or rows[place].after_blank or (titles and not gap_below):
        return place
    problem = (
        f"has fewer cells than {rows[place].where}, so the header is unclear. "
        f"Start the file with a name for each column{if_too_wide}"
    )
    raise _row_error(rows[0], problem)


def _without_repeats(header: _Row, body: list[_Row]) -> list[_Row]:
    """Files joined end to end repeat their header. Under one column, it may be an example."""
    repeat = next((row for row in body if row.cells == header.cells), None)
    if repeat is not None and header.extent == 1:
        problem = "repeats the header. Remove it or, if it is an example, rename the column"
        raise _row_error(repeat, problem)
    return [row for row in body if row.cells != header.cells]


def _refuse_title_as_header(header: _Row, body: list[_Row]) -> None:
    """A title or comment with a separator in it can be as wide as the header below it."""
    if len(body) < 2 or header.extent == 1:
        return
    set_apart = header.cells[0].startswith("# ") or (
        body[0].after_blank and not body[1].after_blank
    )
    if set_apart and all(map(_NAME.fullmatch, body[0].cells[: header.extent])):
        problem = (
            f"may be a title above a header on {body[0].where}. "
            "Remove it or, if it is the header, remove its # or the empty row below it"
        )
        raise _row_error(header, problem)


def _columns(header: _Row, body: list[_Row]) -> dict[str, int]:
    """Each column's place, by its name."""
    columns: dict[str, int] = {}
    for place, cell in enumerate(header.cells[: header.extent]):
        name = " ".join(cell.lower().split())
        if name in columns:
            raise _row_error(header, f"two columns are named {name!r}. {NO_HEADER}")
        if name:
            columns[name] = place
            continue
        values = [value for row in body for value in row.cells[place : place + 1] if value]
        numbers_the_rows = place == 0 and all(map(str.isdigit, values))  # As pandas does.
        if values and not numbers_the_rows:
            problem = f"column {place + 1} has no name. The header is one row that names them all"
            raise _row_error(header, f"{problem}. {NO_HEADER}")
    return columns


def _refuse_units_and_totals(body: list[_Row]) -> None:
    """Such a row would be scored as an example, and nothing would show it."""
    first, last = body[0], body[-1]
    advice = "Remove it or, if it is an example, move it among the others"
    label, *amounts = filter(None, last.cells)
    if _TOTAL.fullmatch(label) and all(map(_NUMBER.fullmatch, amounts)):
        raise _row_error(last, f"looks like a row of totals. {advice}")
    if all(_is_unit(cell, place, body) for place, cell in enumerate(first.cells) if cell):
        raise _row_error(first, f"looks like a row of units. {advice}")


def _is_unit(cell: str, place: int, body: list[_Row]) -> bool:
    """Whether a cell of the first row is like `(kg)`, or is a word above numbers."""
    below = (row.cells[place] for row in body[1:SAMPLE])
    heads_numbers = not _NUMBER.fullmatch(cell) and all(map(_NUMBER.fullmatch, below))
    return heads_numbers or bool(_BRACKETED.fullmatch(cell))


def _row_error(row: _Row, problem: str) -> ValueError:
    return ValueError(f"{row.where}: {problem}")
