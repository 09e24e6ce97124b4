"""Splits CSV and TSV into the rows of a table."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from .tables import SAMPLE, Example, examples_of, filled_rows
from .tsv import uses_quoting

_SEPARATORS = ",;\t|"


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
    else:
        readings = [("\t", False)] * tsv + [(each, True) for each in _SEPARATORS]
        separator, _ = max(readings, key=lambda reading: _regularity(text, *reading))
    quoted = uses_quoting(text) if tsv and separator == "\t" else True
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


def _regularity(text: str, separator: str, quoted: bool) -> tuple[int, int]:
    """How many of the first rows this separator splits alike, and into how many cells."""
    records = _records(text, separator, quoted, strict=False)
    rows = list(islice(filled_rows("line", records), SAMPLE))
    if rows and len(rows[0].cells) == 1 and all(row.extent == 1 for row in rows):
        return 0, 0  # It only ends the texts of one column, as a semicolon ends lines of code.
    widths = Counter(len(row.cells) for row in rows)
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return (count, width) if width > 1 else (0, 0)
