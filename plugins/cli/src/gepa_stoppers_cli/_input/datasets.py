"""Reads a data set: CSV, JSON Lines or JSON."""

from __future__ import annotations

import unicodedata
from pathlib import Path
from typing import Any

from gepa_stoppers import ConfigurationError

from .documents import parse_json_values, reading
from .tables import parse_table

_TABLES = (".csv", ".tsv")


def load_dataset(path: Path) -> list[Any]:
    with reading(path):
        suffix = path.suffix.lower()
        if suffix not in (*_TABLES, ".jsonl", ".ndjson", ".json"):
            raise ValueError("a data set's name ends in .csv, .tsv, .jsonl or .json")
        # Files joined end to end have a byte order mark at each seam.
        text = path.read_text(encoding="utf-8-sig").replace("\n\ufeff", "\n")
        if suffix in _TABLES:
            examples: list[Any] = parse_table(_composed(text))
        else:
            examples = _composed(_json_examples(parse_json_values(text), suffix))
        if not examples:
            raise ValueError("has no examples")
        return examples


def check_same_columns(sets: dict[str, list[Any]]) -> None:
    """Or else a set with no header would show only once another had been paid for."""
    train = _column_names(sets["trainset"][0])
    for name, examples in sets.items():
        if train and (other := _column_names(examples[0])) and train.isdisjoint(other):
            raise ConfigurationError(
                f"trainset and {name} share no column. Does each have a header?"
            )


def _column_names(example: object) -> set[str]:
    return {name.lower() for name in example} if isinstance(example, dict) else set()


def _json_examples(values: list[Any], suffix: str) -> list[Any]:
    """Either layout is read under either name, since `to_json` and the like mix them up."""
    if len(values) == 1 and isinstance(values[0], list):
        return values[0]
    if len(values) == 1 and suffix == ".json":
        raise ValueError("should hold a list of examples, as in [{...}, {...}]")
    return values


def _composed(value: Any) -> Any:
    """With each accent joined to its letter, so that texts which look equal are equal."""
    if isinstance(value, dict):
        return {_composed(key): _composed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_composed(item) for item in value]
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value
