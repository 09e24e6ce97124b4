"""Data sets in CSV, TSV, JSON and JSON Lines."""

import csv
import io
import json
from pathlib import Path
from random import Random

from gepa_stoppers_cli._input.datasets import load_dataset

from .mutating import mutated_bytes, mutated_json

_COLUMNS = ["input", "expected", "note"]
_PIECES = ["a", "two words", "12", "é", ",", ";", "|", "\t", "\n", '"', '""', "#", "\\", "'", " "]


def try_one(rng: Random, folder: Path) -> None:
    columns = _COLUMNS[: rng.randint(1, len(_COLUMNS))]
    rows = [{name: _cell(rng) for name in columns} for _ in range(rng.randint(1, 6))]
    path = folder / rng.choice(["data.csv", "data.tsv", "data.json", "data.jsonl"])
    if rng.random() < 0.4:
        path.write_bytes(_written(rng, rows, path.suffix))
        assert load_dataset(path) == rows, f"{path.read_bytes()!r} was misread"
        return
    if path.suffix == ".json" and rng.random() < 0.5:
        path.write_text(json.dumps(mutated_json(rng, {"name": "set", "rows": rows})))
    else:
        path.write_bytes(mutated_bytes(rng, _written(rng, rows, path.suffix)))
    names = rng.choice([None, None, columns, rng.choices([*_COLUMNS, "", " Input"], k=2)])
    assert load_dataset(path, names)


def _cell(rng: Random) -> str:
    """It is not blank, and has no space at its ends, since the reader drops both on purpose."""
    return "".join(rng.choices(_PIECES, k=rng.randint(1, 4))).strip() or "a"


def _written(rng: Random, rows: list[dict[str, str]], suffix: str) -> bytes:
    if suffix == ".json":
        return json.dumps(rows).encode()
    if suffix == ".jsonl":
        return "\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode()
    # A file of one column does not show which separator its writer had in mind.
    separators = "\t" if suffix == ".tsv" else ",;\t|" if len(rows[0]) > 1 else ","
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=rng.choice(separators), quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
