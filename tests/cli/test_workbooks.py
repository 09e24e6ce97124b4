"""A sheet gives the examples that its CSV would, or a message that names the cause."""

import datetime
import io
import zipfile

import pytest
from openpyxl import Workbook

from gepa_stoppers import ConfigurationError
from gepa_stoppers_cli._input.datasets import load_dataset

TABLE = [["Input", "Expected"], ["a", "x"], ["b", None]]
EXAMPLES = [{"input": "a", "expected": "x"}, {"input": "b", "expected": ""}]
FORMULA = [["n"], ["=1-1"]]


def workbook(*sheets):
    book = Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"S{number}")
        for row in rows:
            sheet.append(row)
    return book


@pytest.fixture
def load(tmp_path):
    def load(book, edits=(), name="data.xlsx"):
        """`edits` change the XML into what other programs write."""
        book.save(saved := io.BytesIO())
        with zipfile.ZipFile(saved) as source, zipfile.ZipFile(tmp_path / name, "w") as target:
            for member in source.infolist():
                xml = source.read(member).decode()
                for old, new in edits:
                    xml = xml.replace(old, new)
                target.writestr(member, xml)
        return load_dataset(tmp_path / name)

    return load


def test_a_title_and_empty_rows_and_columns_are_skipped(load):
    rows = [["Tickets of March"], [], *([None, *row] for row in TABLE)]
    rows.insert(4, [])
    examples = load(workbook(rows))
    assert examples == EXAMPLES
    assert examples[0]["INPUT"] == "a"


def test_hidden_and_empty_sheets_are_skipped(load):
    book = workbook([], [["choices"], ["x"]], TABLE)
    book["S2"].sheet_state = "hidden"
    assert load(book) == EXAMPLES


@pytest.mark.parametrize("size", ["A1:A1", "A1:XFD1048576"])
def test_the_size_that_a_sheet_declares_is_not_trusted(load, size):
    assert load(workbook(TABLE), [("A1:B3", size)]) == EXAMPLES


def test_each_kind_of_cell_reads_as_text(load):
    cells = {
        "3": (3.0, "General"),
        "0.3": (0.1 + 0.2, "General"),
        "1234.567": (1234.567, "$#,##0.00"),
        "007": (7, "000"),
        "7%": (0.07, "0%"),
        "TRUE": (True, "General"),
        "2024-03-01": (datetime.date(2024, 3, 1), "d/m/yy"),
        "2024-03-01 09:30:00": (datetime.datetime(2024, 3, 1, 9, 30), "d/m/yy h:mm"),
        "09:30:00": (datetime.time(9, 30), "h:mm"),
        "26:00:05": (datetime.timedelta(hours=26, seconds=5), "[h]:mm:ss"),
        "café\nnoir": ("cafe\u0301_x000D_\nnoir", "General"),
    }
    book = workbook([["value"]])
    for row, (value, number_format) in enumerate(cells.values(), 2):
        book["S1"].cell(row, 1, value).number_format = number_format
    assert [example["value"] for example in load(book)] == list(cells)


def test_a_formula_gives_its_saved_result(load):
    calculated = [('fullCalcOnLoad="1"', ""), ("<v />", "<v>0</v>"), ("<v></v>", "<v>0</v>")]
    assert load(workbook(FORMULA), calculated) == [{"n": "0"}]


def test_a_formula_may_give_an_empty_text(load):
    book = workbook([["a", "b"], ["x", '=""']])
    assert load(book, [('<c r="B2"', '<c r="B2" t="str"')]) == [{"a": "x", "b": ""}]


@pytest.mark.parametrize(
    ("sheets", "edits", "message"),
    [
        ([TABLE, TABLE], [], "several sheets: 'S1', 'S2'. Hide"),
        ([[]], [], "has no examples"),
        ([[["item", "n"], ["a", 1], ["b", 2], ["Total", 3]]], [], "row 4: .* totals"),
        ([[*TABLE, ["c", "#N/A"]]], [], "cell B4: has the error #N/A"),
        ([FORMULA], [], "cell A2: has a formula with no saved result"),
        ([FORMULA], [("<v />", "<v>0</v>"), ("<v></v>", "<v>0</v>")], "A2: .* no saved result"),
        ([[*TABLE, {"XFD": "far"}, *[["a"]] * 400]], [], "may span 5,000,000 cells"),
        ([TABLE], [("</sheetData>", "")], "is damaged"),
    ],
)
def test_a_refusal_names_the_cause(load, sheets, edits, message):
    with pytest.raises(ConfigurationError, match=rf"data\.xlsx: .*{message}"):
        load(workbook(*sheets), edits)


def test_a_workbook_that_would_unpack_too_far_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "")
        archive.infolist()[0].file_size = 2**30
    with pytest.raises(ConfigurationError, match="may unpack to 200 MiB at most"):
        load_dataset(tmp_path / "data.xlsx")


def test_a_file_with_the_wrong_ending_is_told_so(load, tmp_path):
    with pytest.raises(ConfigurationError, match=r"If it is a \.xlsx file"):
        load(workbook(TABLE), name="data.csv")
    (tmp_path / "data.xlsx").write_text("input,expected\na,x\n")
    with pytest.raises(ConfigurationError, match=r"is not an \.xlsx workbook"):
        load_dataset(tmp_path / "data.xlsx")


def test_strict_open_xml_is_read(load):
    strict = [
        (f"schemas.openxmlformats.org/{part}/2006/", f"purl.oclc.org/ooxml/{part}/")
        for part in ("spreadsheetml", "officeDocument", "drawingml")
    ]
    assert load(workbook(TABLE), strict) == EXAMPLES


def test_an_emoji_may_be_escaped_in_two_halves(load):
    assert load(workbook([["a"], ["_xD83D__xDE00_"]])) == [{"a": "\N{GRINNING FACE}"}]
