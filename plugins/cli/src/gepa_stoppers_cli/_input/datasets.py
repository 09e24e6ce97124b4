"""Reads a data set, in the format that its name gives."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gepa_stoppers import ConfigurationError, how_to_install

from .delimited import parse_table
from .documents import parse_json_values, reading
from .tables import NO_HEADER

_SIGNATURES = {b"PK\x03\x04": ".xlsx", b"PAR1": ".parquet"}

_A_LIST = "should hold a list of examples, as in [{...}, {...}]"
_NOT_COLUMNS = f'{_A_LIST}, but seems to hold columns. With pandas, save it with orient="records"'


def load_dataset(
    path: Path, columns: Sequence[str] | None = None, *, as_released: bool = False
) -> list[Any]:
    """`columns` name those of a table that has no header.

    `as_released` gives the values that release 0.1.0 read, by which its runs know their data.
    """
    with reading(path):
        if not (examples := _examples(path, columns, as_released)):
            raise ValueError("has no examples")
        return examples


def check_same_columns(sets: dict[str, list[Any]]) -> None:
    """Catches a file with no header, before any evaluation is paid for."""
    train = _column_names(sets["trainset"][0])
    for name, examples in sets.items():
        if train and (other := _column_names(examples[0])) and train.isdisjoint(other):
            raise ConfigurationError(
                f"trainset and {name} share no column. Does each have a header? {NO_HEADER}"
            )


def _column_names(example: object) -> set[str]:
    return {name.lower() for name in example} if isinstance(example, dict) else set()


def _examples(path: Path, columns: Sequence[str] | None, as_released: bool) -> list[Any]:
    match suffix := path.suffix.lower():
        case ".csv" | ".tsv":
            return parse_table(_normalized(_text(path)), tsv=suffix == ".tsv", columns=columns)
        case ".json" | ".jsonl" | ".ndjson":
            examples = _json_examples(_text(path), lines=suffix != ".json")
        case ".xlsx":
            with _needing_extra("xlsx"):
                from .workbooks import read_workbook
            return read_workbook(path, columns, as_released)
        case ".parquet":
            with _needing_extra("parquet"):
                from .parquet import read_parquet
            examples = read_parquet(path, as_released)
        case _:
            raise ValueError(
                "a data set's name ends in .csv, .tsv, .jsonl, .json, .xlsx or .parquet"
            )
    return [_normalized(example) for example in examples]


def _text(path: Path) -> str:
    try:
        # Files joined end to end have a byte order mark at each seam.
        return path.read_text(encoding="utf-8-sig").replace("\n\ufeff", "\n")
    except UnicodeDecodeError as error:
        if suffix := _SIGNATURES.get(error.object[:4]):
            raise ValueError(
                f"is not text. If it is a {suffix} file, give it that ending"
            ) from None
        raise


@contextmanager
def _needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(f"needs {error.name}, from {how_to_install(extra)}") from None


def _normalized(value: Any) -> Any:
    """With each accent joined to its letter, so that texts which look equal are equal."""
    if isinstance(value, dict):
        return {_normalized(key): _normalized(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalized(item) for item in value]
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def _json_examples(text: str, *, lines: bool) -> list[Any]:
    """Either layout is read under either name, since `to_json` and the like mix them up."""
    match parse_json_values(text):
        case [list(examples)]:
            return examples
        case [dict(columns)] if _are_pandas_columns(columns.values()):
            raise ValueError(_NOT_COLUMNS)
        case [dict(wrapper)] if not lines:
            return _unwrapped(wrapper)
        case [_] if not lines:
            raise ValueError(_A_LIST)
        case examples:
            return examples


def _are_pandas_columns(values: Iterable[object]) -> bool:
    """By default, pandas saves each column as an object whose keys are the rows' numbers."""
    keys = {tuple(value) if isinstance(value, dict) else () for value in values}
    return len(keys) == 1 and "".join(keys.pop()).isdigit()


def _unwrapped(wrapper: dict[str, Any]) -> list[Any]:
    """Its one list of objects. The other keys describe the data set, and may list plain values."""
    lists = {key: value for key, value in wrapper.items() if isinstance(value, list) and value}
    tables = [key for key, items in lists.items() if isinstance(items[0], dict | list)]
    if len(tables) > 1:
        raise ValueError(
            f"has several lists that may be the examples: {', '.join(map(repr, tables))}. "
            "Save each that you need as a file of its own, for trainset, valset or testset"
        )
    if len(lists) > 1 and len(set(map(len, lists.values()))) == 1:
        names = ", ".join(map(repr, lists))
        raise ValueError(f"{_NOT_COLUMNS}. The lists {names} have the same length")
    if not (tables and isinstance(lists[tables[0]][0], dict)):
        raise ValueError(f"{_A_LIST}, alone or under one key")
    return lists[tables[0]]
