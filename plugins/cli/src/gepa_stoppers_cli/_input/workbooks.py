"""Reads the table in an Excel workbook. Needs the xlsx extra."""

from __future__ import annotations

import datetime
import io
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from .tables import Example, examples_of, filled_rows

_MAX_UNPACKED_MIB = 200
_MAX_CELLS = 5_000_000
_SHOWN_AS_PERCENT = re.compile(r"[#0,.]+%")
_STRICT_NAMESPACE = re.compile(rb'(?<==")http://purl\.oclc\.org/ooxml/(\w+)/')

_Cells = dict[tuple[int, int], Any]
"""openpyxl's cells, by row and column, both counted from 1."""


class _WorkbookError(ValueError):
    """Tells this module's own messages from whatever a damaged file makes openpyxl raise."""


def read_workbook(
    path: Path, columns: Sequence[str] | None = None, as_released: bool = False
) -> list[Example]:
    with path.open("rb") as saved, _explaining_damage():
        _check_unpacked_size(saved)
        file = _as_transitional(saved)
        title, cells = _only_sheet(file)
        cells |= _formula_results(file, title, cells)
        texts = {place: _text(cell) for place, cell in cells.items()}
    if not as_released:  # An emoji may be escaped as the two halves of its UTF-16 form.
        halves = {place: text.encode("utf-16", "surrogatepass") for place, text in texts.items()}
        texts = {place: each.decode("utf-16", "replace") for place, each in halves.items()}
    return examples_of(list(filled_rows("row", _records(texts))), columns)


@contextmanager
def _explaining_damage() -> Iterator[None]:
    try:
        # openpyxl warns of each feature that it would drop on saving, such as a drop-down list.
        with warnings.catch_warnings(action="ignore"):
            yield
    except _WorkbookError:
        raise
    except Exception:  # openpyxl has no error class for a file that it cannot parse.
        raise ValueError(
            "is not an .xlsx workbook, or is damaged or has a password. "
            "Save it again as .xlsx, or give it the ending of its real format"
        ) from None


def _check_unpacked_size(file: IO[bytes]) -> None:
    """zipfile never unpacks more than the size that a member declares."""
    with ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_MIB * 2**20:
            raise _WorkbookError(
                f"may unpack to {_MAX_UNPACKED_MIB} MiB at most. Save the sheet as CSV"
            )


def _as_transitional(file: IO[bytes]) -> IO[bytes]:
    """openpyxl finds no sheet in Strict Open XML, which differs in its namespaces' names."""
    with ZipFile(file) as archive:
        if not _STRICT_NAMESPACE.search(archive.read("_rels/.rels")):
            return file
        with ZipFile(converted := io.BytesIO(), "w") as copy:
            for name in archive.namelist():
                usual = rb"http://schemas.openxmlformats.org/\1/2006/"
                copy.writestr(name, _STRICT_NAMESPACE.sub(usual, archive.read(name)))
    return converted


def _only_sheet(file: IO[bytes]) -> tuple[str, _Cells]:
    """The title and cells of the one visible sheet that holds something."""
    with closing(load_workbook(file, read_only=True, keep_links=False)) as book:
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        filled = [
            sheet for sheet in visible if any(cell.value is not None for cell in _cells(sheet))
        ]
        if not filled:
            raise _WorkbookError("has no examples on a visible sheet")
        if len(filled) > 1:
            titles = ", ".join(repr(sheet.title) for sheet in filled)
            raise _WorkbookError(
                f"has several sheets: {titles}. "
                "Hide all but the one with the examples, or save that one as a file of its own"
            )
        [sheet] = filled
        cells = {(cell.row, cell.column): cell for cell in _cells(sheet) if cell.value is not None}
        return sheet.title, cells


def _cells(sheet: Any) -> Iterator[Any]:
    """The cells that the file mentions, with or without a value."""
    sheet.reset_dimensions()  # Some programs declare too small a size, which would drop cells.
    rows, width = 0, 1
    for number, row in enumerate(sheet.iter_rows(), 1):
        # Rows of no cells cost little, so a million of them may follow the table.
        rows, width = rows + bool(row), max(width, len(row))
        if max(rows * width, number) > _MAX_CELLS:
            raise _WorkbookError(
                f"sheet {sheet.title!r} may span {_MAX_CELLS:,} cells at most. "
                "Delete the rows and columns beyond its table, or save it as CSV"
            )
        yield from (cell for cell in row if hasattr(cell, "row"))


def _formula_results(file: IO[bytes], title: str, cells: _Cells) -> _Cells:
    """What each formula gave when it was saved. openpyxl reads formulas or results, never both."""
    formulas = {place for place, cell in cells.items() if cell.data_type == "f"}
    if not formulas:
        return {}
    with closing(load_workbook(file, read_only=True, keep_links=False, data_only=True)) as book:
        saved = (((cell.row, cell.column), cell) for cell in _cells(book[title]))
        results = {place: cell for place, cell in saved if place in formulas}
    # Programs that cannot calculate save no result, or a zero and a request to recalculate.
    placeholders = (None, 0) if _asks_to_recalculate(file) else (None,)
    for cell in results.values():
        if cell.data_type == "n" and cell.value in placeholders:
            raise _WorkbookError(
                f"cell {cell.coordinate}: has a formula with no saved result. "
                "Recalculate and save the file in a spreadsheet, or store the cell as text"
            )
    return results


def _asks_to_recalculate(file: IO[bytes]) -> bool:
    """Not from openpyxl, which says True of a file that is silent about it."""
    with ZipFile(file) as archive:
        return b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")


def _text(cell: Any) -> str:
    if cell.data_type == "e":
        raise _WorkbookError(
            f"cell {cell.coordinate}: has the error {cell.value}. Mend or clear it"
        )
    match cell.value:
        case None:
            return ""
        case bool(value):
            return str(value).upper()
        case int(value) | float(value):
            return _number(value, cell.number_format)
        case datetime.datetime() as moment:
            return moment.isoformat(" ").removesuffix(" 00:00:00")
        case datetime.timedelta() as duration:
            minutes, seconds = divmod(round(abs(duration).total_seconds()), 60)
            return f"{'-' * (duration.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case value:
            lines = re.sub(r"\r\n?", "\n", unescape(str(value)))
            return unicodedata.normalize("NFC", lines)


def _number(value: float, number_format: str) -> str:
    """To a spreadsheet's 15 digits. A percent sign and leading zeros are kept in the format."""
    if _SHOWN_AS_PERCENT.fullmatch(number_format):
        return f"{value * 100:.15g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    return text.zfill(len(number_format)) if set(number_format) == {"0"} else text


def _records(texts: dict[tuple[int, int], str]) -> Iterator[tuple[int, list[str]]]:
    """Each row with its number, as wide as the widest. An empty row has no cells."""
    filled, width = {row for row, _ in texts}, max(column for _, column in texts)
    for row in range(1, max(filled) + 1):
        columns = range(1, width + 1) if row in filled else ()
        yield row, [texts.get((row, column), "") for column in columns]
