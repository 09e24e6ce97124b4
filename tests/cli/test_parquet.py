"""Parquet gives the examples that JSON would, or a message that names the cause."""

import datetime
import decimal
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gepa_stoppers import ConfigurationError
from gepa_stoppers_cli._input.datasets import load_dataset

MESSAGES = [{"role": "user", "content": "Hi"}]
COLUMNS = {
    "Text": (pa.array(["cafe\u0301"]), "café"),
    "category": (pa.array(["a"]).dictionary_encode(), "a"),
    "count": (pa.array([3]), 3),
    "null": (pa.array([None], pa.string()), None),
    "scores": (pa.array([[0.5, math.nan, math.inf]]), [0.5, None, math.inf]),
    "messages": (pa.array([MESSAGES]), MESSAGES),
    "map": (pa.array([[(1, True)]], pa.map_(pa.int8(), pa.bool_())), {"1": True}),
    "moment": (pa.array([1_001], pa.timestamp("ns")), "1970-01-01T00:00:00.000001"),
    "struct": (pa.array([{"day": datetime.date(2024, 3, 1)}]), {"day": "2024-03-01"}),
    "duration": (pa.array([60 * 10**9 + 1], pa.duration("ns")), 60.0),
    "price": (pa.array([decimal.Decimal("1.50")]), "1.50"),
    "zero": (pa.array([decimal.Decimal(0)], pa.decimal128(18, 8)), "0.00000000"),
    "float32": (pa.array([{"a": [0.1]}], pa.struct({"a": pa.list_(pa.float32())})), {"a": [0.1]}),
    "moments": (pa.array([[1]], pa.list_(pa.timestamp("ns"))), ["1970-01-01T00:00:00"]),
    "image": (pa.array([b"\xff\x00"]), "/wA="),
}
TABLE = pa.table({name: column for name, (column, _) in COLUMNS.items()})


@pytest.fixture
def file(tmp_path):
    return tmp_path / "data.parquet"


def test_values_have_jsons_types_and_pandas_index_is_skipped(file):
    pq.write_table(TABLE.append_column("__index_level_0__", [[7]]), file)
    assert load_dataset(file) == [{name: value for name, (_, value) in COLUMNS.items()}]


def test_a_run_that_a_release_began_gets_the_values_that_it_had(file):
    pq.write_table(TABLE, file)
    [example] = load_dataset(file, as_released=True)
    assert (example["zero"], example["float32"]) == ("0E-8", {"a": [0.10000000149011612]})


def test_a_run_on_every_kind_of_value_is_split_and_resumed(cli, project):
    table = pa.concat_tables([TABLE] * 8).append_column("id", [range(8)])
    pq.write_table(table, project.folder / "train.parquet")
    project.replace("run.toml", '"train.csv"', '"train.parquet"\nsplit = {val = 0.2, test = 0.2}')
    first, calls = cli("run", project.file, "--json"), project.calls
    again = cli("run", project.file, "--json")
    assert (first.status, again.status, project.calls) == (0, 0, calls)
    assert again.json["final_score"] == first.json["final_score"] > first.json["original_score"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.slice(0, 0), "has no examples"),
        (pa.table([[1], [2]], names=["a", "a"]), "two columns are named 'a'"),
        (pa.table({"a": pa.nulls(10_000_001)}), "may hold 10,000,000 values"),
        (pa.table({"day": pa.array([10**8], pa.date32())}), "column 'day': .* out of range"),
    ],
)
def test_a_refusal_names_the_cause(file, table, message):
    pq.write_table(table, file)
    with pytest.raises(ConfigurationError, match=rf"data\.parquet: {message}"):
        load_dataset(file)


def test_a_repeated_text_counts_each_time_towards_the_limit(file, monkeypatch):
    monkeypatch.setattr("gepa_stoppers_cli._input.parquet._MAX_UNPACKED_MIB", 1)
    pq.write_table(pa.table({"text": ["a" * 1024] * 2048}), file)
    with pytest.raises(ConfigurationError, match="unpack to"):
        load_dataset(file)


@pytest.mark.parametrize("kept", [slice(0), slice(100), slice(100, None)])
def test_a_damaged_file_is_refused(file, kept):
    pq.write_table(TABLE, file)
    file.write_bytes(file.read_bytes()[kept])
    with pytest.raises(ConfigurationError, match="cannot be read as Parquet"):
        load_dataset(file)
