"""Data sets as people save them: the same examples, or a message that names the cause."""

import csv
import io
import json
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gepa_stoppers import ConfigurationError
from gepa_stoppers_cli._input.datasets import load_dataset
from gepa_stoppers_cli._input.delimited import parse_table

EXAMPLES = [
    {"input": "Hi, a café; thanks", "expected": "1,5"},
    {"input": "Two\nlines", "expected": "007"},
    {"input": "Last", "expected": ""},
]
HEADER = "input,expected\n"
BODY = '"Hi, a café; thanks","1,5"\n"Two\nlines",007\nLast,\n'
CSV = HEADER + BODY
SEMICOLONS = 'input;expected\n"Hi, a café; thanks";1,5\n"Two\nlines";007\nLast;\n'
LINES = "".join(f"{json.dumps(each, ensure_ascii=False)}\n" for each in EXAMPLES)

ORDINARY = {
    "clean.csv": CSV,
    "bom and crlf.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "decomposed.csv": unicodedata.normalize("NFD", CSV),
    "semicolons.csv": SEMICOLONS,
    "tabs.tsv": 'input\texpected\nHi, a café; thanks\t1,5\n"Two\nlines"\t007\nLast\t',
    "sep line.csv": f"sep=;\n{SEMICOLONS}",
    "blank rows.csv": f"\n{HEADER}\n  \n{BODY},\n,\n",
    "header case and spaces.csv": f" Input , EXPECTED\n{BODY}",
    "spaces.csv": CSV.replace('","', '", "').replace("Last", " Last "),
    "title.csv": f"Tickets,\n,\n{CSV}",
    "title with no gap.csv": f"Tickets of March\n{CSV}",
    "title with a comma.csv": f"Tickets, March\n\n{SEMICOLONS}",
    "comments.csv": f"# Exported: today\n# By: me\n{CSV}",
    "trailing separator.csv": CSV.replace("\n", ",\n").replace("Two,", "Two"),
    "pandas.csv": ',input,expected\n0,"Hi, a café; thanks","1,5"\n1,"Two\nlines",007\n2,Last,',
    "joined.csv": CSV.replace("Last", f"{HEADER}Last"),
    "joined with boms.csv": "\ufeff" + CSV.replace("Last", f"\ufeff{HEADER}Last"),
    "joined with boms.jsonl": "\ufeff" + LINES.replace("\n{", "\n\ufeff{"),
    "clean.jsonl": LINES,
    "bom and gaps.jsonl": "\ufeff" + LINES.replace("\n", "\r\n \r\n"),
    "decomposed.jsonl": unicodedata.normalize("NFD", LINES),
    "array.jsonl": json.dumps(EXAMPLES),
    "clean.json": json.dumps(EXAMPLES, indent=2),
    "lines.json": LINES,
    "wrapped.json": json.dumps({"tags": ["a"], "about": {"v": 1}, "rows": EXAMPLES, "test": []}),
    "commas.tsv": CSV,
}

REFUSED = {
    "line 6: has 3 cells, but the header on line 1 has 2. Put quotes": ("csv", f"{CSV}a, b,c\n"),
    "line 6: has 1 cell": ("csv", f"{CSV}cut off"),
    "line 6: a quoted text does not end": ("csv", f'{CSV}"open,a\nb,c\n'),
    "line 1: two columns are named 'input'": ("csv", f"input,Input\n{BODY}"),
    "line 1: column 1 has no name": ("csv", f",expected\n{BODY}"),
    "line 1: has fewer cells than line 2": ("csv", "input\nHi, you\nBye, you\n"),
    "line 1: .* header is unclear": ("csv", f"My tickets\nExported,today\n\n{CSV}"),
    "line 1: may be a title above a header on line 3": ("csv", f"Tickets, March\n\n{CSV}"),
    "line 1: may be a title above a header on line 2": ("csv", f"# From me, today\n{CSV}"),
    "line 3: repeats the header": ("csv", "word\nhello\nword\nciao\n"),
    "line 1: .* code fence": ("csv", f"```csv\n{CSV}```"),
    "line 4: looks like a row of totals": ("csv", "item,n\na,1\nb,2\nTotal,3\n"),
    "line 2: looks like a row of units": ("csv", "item,weight\n,kg\na,1\nb,2\n"),
    "has no examples": ("csv", HEADER),
    "no examples": ("jsonl", "\n"),
    "line 4: Expecting value": ("jsonl", f'{LINES}{{"input": }}'),
    "starts on line 4, 'a' is given twice": ("jsonl", f'{LINES}{{"a": 1, "a": 2}}'),
    "should hold a list of examples": ("json", json.dumps(EXAMPLES[0])),
    "several lists .* 'train', 'test'. Save each": (
        "json",
        json.dumps({"train": EXAMPLES, "test": EXAMPLES}),
    ),
    "several lists .* 'columns', 'data'": ("json", '{"columns": [{"name": "q"}], "data": [[1]]}'),
    "'q', 'a' have the same length": ("json", '{"v": 1, "q": ["x", "y"], "a": [{}, {}]}'),
    "alone or under one key": ("json", '{"question": "Which?", "choices": ["a", "b"]}'),
    "seems to hold columns": ("json", '{"q": {"0": "x", "1": "y"}, "a": {"0": 1, "1": 2}}'),
    'orient="records"': ("jsonl", '{"q": {"0": "x", "1": "y"}}'),
    "nested too deeply": ("json", "[" * 500_000),
    "ends in .csv": ("xls", CSV),
}


def load(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return load_dataset(tmp_path / name)


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_reads_as_a_clean_one(tmp_path, name):
    assert load(tmp_path, name, ORDINARY[name]) == EXAMPLES


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, message):
    suffix, text = REFUSED[message]
    with pytest.raises(ConfigurationError, match=rf"data\.{suffix}: .*{message}"):
        load(tmp_path, f"data.{suffix}", text)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        (r'{"q": "One\nShe said "no" to it."}', r"Write a quote inside a text as \"."),
        ('{"q": "Note: “it” is 6" tall,\xa0or so"}', r"Write a quote inside a text as \"."),
        (r'{"q": "\alpha"}', "Write a backslash as \\\\, or a path with / in place of \\."),
        ('{"q": "open}', r"Close the text's quotes, or write \n or \t inside them."),
        ('{"q": 1} // mine', "This format has no // or /* comments."),
        ('{"q":\xa01}', "Type a plain one."),
        ('{"q": "a\\nb,\xa0“c”", "a": }', "Expecting value."),
        ('{"q": "a" "a": "b"}', "Expecting ',' delimiter."),
    ],
)
def test_a_hint_fits_the_cause_or_is_left_out(tmp_path, line, hint):
    with pytest.raises(ConfigurationError) as refusal:
        load(tmp_path, "data.jsonl", f"{line}\n")
    assert str(refusal.value).endswith(hint)


def test_one_json_line_is_one_example_though_it_holds_a_list(tmp_path):
    example = {"messages": [{"role": "user", "content": "Hi"}]}
    assert load(tmp_path, "data.jsonl", json.dumps(example)) == [example]


def test_a_column_answers_to_its_name_in_any_case():
    [example] = parse_table("Question,Answer\nWhy?,Because\n")
    assert example["Question"] == example["question"] == example.get("QUESTION") == "Why?"
    assert "Answer" in example


def test_a_single_column_is_not_split():
    assert parse_table('input\n"a, b"\nc; d\n') == [{"input": "a, b"}, {"input": "c; d"}]


def test_a_double_spaced_table_of_words_has_no_title():
    assert parse_table("a,b\n\nc,d\n\ne,f\n") == [{"a": "c", "b": "d"}, {"a": "e", "b": "f"}]


def test_a_long_text_keeps_its_indentation():
    code = "    pass\n" * 30_000
    assert parse_table(f'input,expected\n"{code}",x') == [{"input": code, "expected": "x"}]


def test_a_set_with_no_header_is_noticed_beside_one_that_has(cli, project):
    project.write("val.csv", "e,u\nf,v\n")
    project.replace("run.toml", "[task]", 'valset = "val.csv"\n[task]')
    outcome = cli("run", project.file)
    assert (outcome.status, project.calls) == (2, 0)
    assert "share no column" in outcome.err


@pytest.mark.parametrize(
    ("extra", "library", "reader"),
    [("xlsx", "openpyxl", "workbooks"), ("parquet", "pyarrow", "parquet")],
)
def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch, extra, library, reader):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"gepa_stoppers_cli._input.{reader}", raising=False)
    advice = rf"needs {library}, from the {extra} extra: .* install .*\[{extra}\]"
    with pytest.raises(ConfigurationError, match=advice):
        load(tmp_path, f"data.{extra}", "")


def test_a_json_set_shares_a_tables_columns_in_any_case(cli, project):
    project.write("val.jsonl", '{"Input": "e", "Expected": "u"}')
    project.replace("run.toml", "[task]", 'valset = "val.jsonl"\n[task]')
    assert cli("check", project.file).status == 0


@pytest.mark.parametrize(
    ("name", "header", "row"), [("a.csv", HEADER, "text #,x\n"), ("a.jsonl", "", '{"input": #}\n')]
)
def test_a_hundred_thousand_rows_are_read(tmp_path, name, header, row):
    rows = "".join(row.replace("#", str(number)) for number in range(100_000))
    examples = load(tmp_path, name, header + rows)
    assert len(examples) == 100_000
    assert str(examples[-1]["input"]).endswith("99999")


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.lists(st.tuples(*[st.text('ab ,;\t|"\n').map("<{}>".format)] * 2), min_size=1),
    st.sampled_from(",;\t"),
)
def test_what_a_csv_writer_wrote_is_read_back(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows([("p", "q"), *rows])
    assert parse_table(text.getvalue()) == [{"p": p, "q": q} for p, q in rows]


@pytest.mark.parametrize("text", ["a;1\nb;2\n", "Input;Expected\na;1\nb;2\n"])
def test_columns_name_those_of_a_table_with_no_header(tmp_path, text):
    (file := tmp_path / "data.csv").write_text(text)
    examples = load_dataset(file, ["Input", "expected"])
    assert examples == [{"input": "a", "expected": "1"}, {"input": "b", "expected": "2"}]
    with pytest.raises(ConfigurationError, match="has 2 cells, but the run file's columns name 3"):
        load_dataset(file, ["a", "b", "c"])
    file.write_text(f"A report;\n{text}")
    with pytest.raises(ConfigurationError, match="line 1: may be a title"):
        load_dataset(file, ["input", "expected"])


def test_a_first_row_that_cannot_be_a_header_suggests_columns(tmp_path):
    (file := tmp_path / "data.csv").write_text("2 + 2,4,4\n1 + 2,3,5\n")
    with pytest.raises(ConfigurationError, match="header is missing, name the columns"):
        load_dataset(file)
