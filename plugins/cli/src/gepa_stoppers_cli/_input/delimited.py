"""Splits CSV and TSV into the rows of a table."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from .tables import SAMPLE, Example, examples_of, filled_rows

_SEPARATORS = ",;\t|"

_QUOTED_CELL = re.compile(r'(?<![^\t\n]) *"((?:[^"]++|"")*+)"(?![^\t\n])')
_FIRST_ROW_OF_CELLS = re.compile(r"^.*\t *\S.*", re.MULTILINE)
_FIRST_LINE = re.compile(r"\S.*")


def parse_table(
    text: str, *, tsv: bool = False, columns: Sequence[str] | None = None
) -> list[Example]:
    """With `tsv`, tabs are the likeliest separator, and quotes may be ordinary characters."""
    if text.startswith("```"):
        raise ValueError("line 1: remove the Markdown code fence")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to name the separator.
        text, separator = text[declared.end() - 1 :], declared[1]
    elif tsv and re.match(r"\w+\n *\S", text):  # One column, whatever commas its texts have.
        separator = "\t"
    elif re.match(r"[a-z_]+\n *\S", text):  # One column's name. A title would have a capital.
        separator = ","
    else:
        readings = [("\t", False)] * tsv + [(each, True) for each in _SEPARATORS]
        separator, _ = max(readings, key=lambda reading: _separator_fit(text, *reading))
    quoted = _tsv_uses_quoting(text) if tsv and separator == "\t" else True
    rows = filled_rows("line", _records(text, separator, quoted, strict=True))
    return examples_of(list(rows), columns, f". Put quotes around a text with {separator!r}")


def _records(
    text: str, separator: str, quoted: bool, *, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the number of its first line."""
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        problem = 'a quoted text does not end at the end of its cell. Write a quote inside it as ""'
        raise ValueError(f"line {line}: {problem}") from None


def _separator_fit(text: str, separator: str, quoted: bool) -> tuple[int, int]:
    """How many of the first rows this separator splits alike, and into how many cells."""
    records = _records(text, separator, quoted, strict=False)
    rows = list(islice(filled_rows("line", records), SAMPLE))
    if rows and len(rows[0].cells) == 1 and all(row.extent == 1 for row in rows):
        return 0, 0  # It only ends the texts of one column, as a semicolon ends lines of code.
    widths = Counter(len(row.cells) for row in rows)
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return (count, width) if width > 1 else (0, 0)


def _tsv_uses_quoting(text: str) -> bool:
    """Tells the two kinds of TSV apart, and raises if both are likely and they differ.

    Excel and pandas put quotes around some cells, as in CSV. In plain TSV, a quote is part of the
    text. Reading that as the first kind drops quotes, and merges the rows between two of them.
    """
    cells = list(_QUOTED_CELL.finditer(text))
    header = cells and (_FIRST_ROW_OF_CELLS.search(text) or _FIRST_LINE.search(text))
    if not header:
        return False
    tabs = header[0].rstrip().count("\t")
    spanning = [cell for cell in cells if "\t" in cell[1] or "\n" in cell[1]]
    may_be_rows = [cell for cell in spanning if _starts_and_ends_in_whole_rows(cell, tabs)]
    unquoted = _QUOTED_CELL.sub("", text)

    surely_quoted = (
        cells[0].start() < header.end()
        or any('""' in cell[1] for cell in cells)
        or len(may_be_rows) < len(spanning)
    )
    surely_plain = '"' in unquoted  # A program that quotes leaves no quote outside a quoted cell.
    if surely_quoted != surely_plain:
        return surely_quoted
    if may_be_rows:
        raise _ambiguous(may_be_rows[0])
    return True  # The rows are the same either way, and only quotes around whole cells are lost.


def _starts_and_ends_in_whole_rows(cell: re.Match[str], tabs: int) -> bool:
    """Whether the lines that hold its two quotes each have as many cells as the header."""
    text = cell.string
    start, end = text.rfind("\n", 0, cell.start()) + 1, text.find("\n", cell.end())
    lines = text[start : end if end >= 0 else None].split("\n")
    return all(
        line.rstrip().count("\t") <= tabs <= line.count("\t") for line in (lines[0], lines[-1])
    )


def _ambiguous(cell: re.Match[str]) -> ValueError:
    line = cell.string.count("\n", 0, cell.start()) + 1
    return ValueError(
        f"line {line}: a quote may enclose a cell, as in CSV, or be part of the text. "
        "If such quotes enclose cells, rename the file to .csv. "
        'If they are text, enclose those cells and double each quote: "a becomes """a"'
    )
