"""`calls`, in each of its forms."""

import csv
import io
import subprocess
from dataclasses import fields
from datetime import UTC, datetime

import pytest

from gepa_stoppers import CallRecord, ModelCall, Supervisor
from gepa_stoppers.testing import make_record
from gepa_stoppers_cli._spreadsheet import text_cell
from tests.cli.helpers import COMMAND
from tests.cli.recorded_runs import record_calls

FORMS = [[], ["--csv"], ["--json"]]
AT = datetime(2030, 1, 31, 18, tzinfo=UTC)
ANSWERED = make_record(
    at=AT,
    seconds=1.5,
    model="gpt-4.1",
    input_tokens=1200,
    cached_tokens=1000,
    output_tokens=30,
    reasoning_tokens=20,
    cost=0.25,
    request_id="req_1",
    labels={"team": "search"},
    fingerprint="f00d",
)
LOST = make_record(outcome="lost", status=None, input_tokens=70, cost=0.125, estimated=True)
UNPRICED = make_record(model="local", input_tokens=5, cost=None, labels={"user": "ann"})


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_table_has_a_row_for_each_call_and_the_totals(cli, tmp_path):
    record_calls(tmp_path / "run", [ANSWERED, LOST, UNPRICED])
    header, first, second, third, _, total = cli("calls", "run").out.splitlines()
    only_in_csv_and_json = {"operation", "fingerprint"}
    assert len(header.split()) == len(fields(CallRecord)) - len(only_in_csv_and_json)
    assert " ".join(first.split()[2:]) == (
        "1.50 openai gpt-4.1 answered 200 1,200 1,000 30 20 $0.250000 req_1 team=search"
    )
    assert second.split()[-4:] == ["lost", "70", "$0.125000", "yes"]
    assert third.index("unknown") + len("unknown") == header.index("Cost") + len("Cost")
    assert total == (
        "Total: 3 calls (2 answered, 1 lost), 1,305 tokens, "
        "$0.375 ($0.25 reported, $0.125 estimated), 1 call at an unknown price"
    )


def test_the_table_leaves_out_what_no_call_has(cli, tmp_path):
    record_calls(tmp_path / "run", [UNPRICED])
    out = cli("calls", "run").out
    assert not {"Cached", "Estimated", "Request"} & set(out.split())
    assert out.endswith("Total: 1 call (1 answered), 5 tokens, 1 call at an unknown price\n")


def test_json_and_csv_have_every_field(cli, tmp_path):
    record_calls(tmp_path / "run", [ANSWERED, LOST, UNPRICED])
    exact = cli("calls", "run", "--json").json
    assert exact[0] == {**vars(ANSWERED), "at": "2030-01-31T18:00:00+00:00"}
    assert [each["cost"] for each in exact] == [0.25, 0.125, None]
    first, second, third = rows_of(cli("calls", "run", "--csv").out)
    plain = {name: str(value) for name, value in exact[0].items() if name != "labels"}
    assert first == plain | {"estimated": "false", "label.team": "search", "label.user": ""}
    assert (second["status"], second["estimated"]) == ("", "true")
    assert (third["cost"], third["label.user"]) == ("", "ann")


@pytest.mark.parametrize(
    "text",
    [
        *("=1+1", "+1", "-2", "@SUM(A1)", " =1", "\N{FULLWIDTH EQUALS SIGN}1", "'quoted", "#N/A"),
        *("007", "1e5", "12345678901234567890", ".5", "(5)", "50%", "$5", "R$ 5", "USD 5"),
        *("2024-03-01", "3/4", "9:30", "SEPT2", "Mar-1", "March 1, 2024", "Friday, March 1, 2024"),
        *("TRUE", "false"),
    ],
)
def test_text_that_a_spreadsheet_would_convert_gets_an_apostrophe(text):
    assert text_cell(text) == f"'{text}"


@pytest.mark.parametrize("text", ["", "gpt-4.1", "o3", "r1-1776", "marketing-2", "may", "日本語"])
def test_other_text_is_left_alone(text):
    assert text_cell(text) == text


def test_a_formula_cannot_start_a_cell_or_a_row_of_its_own():
    assert text_cell("a;=1\n=2\t=3") == r"a;'=1\n=2\t=3"


def test_each_text_of_a_call_stays_text_in_csv(cli, tmp_path):
    texts = {"provider": "@p", "model": "1e5", "request_id": "007"}
    record_calls(tmp_path / "run", [make_record(**texts, labels={"=A1": '=B1,"é"'})])
    [row] = rows_of(cli("calls", "run", "--csv").out)
    assert [row[name] for name in texts] == ["'@p", "'1e5", "'007"]
    assert row["label.=A1"] == '\'=B1,"é"'


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_escape_codes_stay_text(cli, tmp_path, form):
    text = "a\x1b[2J\x9b\u202e\ud800\n[red]"
    record_calls(tmp_path / "run", [make_record(model=text, request_id=text, labels={text: text})])
    out = cli("calls", "run", *form).out
    assert out.count(r"\u202e\ud800\n[red]") == 4
    assert not {"\x1b", "\x9b"} & set(out)


def test_a_run_with_no_calls(cli, tmp_path):
    record_calls(tmp_path / "run", [])
    assert cli("calls", "run", "--json").json == []
    assert cli("calls", "run", "--csv").out.split(",")[:2] == ["at", "seconds"]
    assert "no model call" in cli("calls", "run").out


def test_a_call_in_flight_is_not_listed(cli, tmp_path):
    with Supervisor(run_dir=tmp_path / "run"):
        with (call := ModelCall()).reserve(tokens=10, cost=1):
            assert cli("calls", "run", "--json").json == []
            call.settle(ANSWERED)
        assert len(cli("calls", "run", "--json").json) == 1


@pytest.mark.parametrize("form", [*FORMS, ["--csv", "--json"]], ids=str)
def test_bad_input_prints_no_answer(cli, form):
    status, out, err = cli("calls", "nowhere", *form)
    assert (status, out) == (2, "")
    assert ("not both" if form[1:] else "holds no run") in err


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_reader_that_leaves_is_no_error(tmp_path, form):
    record_calls(tmp_path, [ANSWERED] * 100)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "calls", tmp_path, *form], **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
