"""Scores extraction to JSON, field by field."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gepa_stoppers import ConfigurationError, Evaluation

from .._text import as_text, json_objects_in
from .text import UNDECIDED, Case, Match, is_same

Path = tuple[str, ...]
_TYPES = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}
_NOT_AN_OBJECT = object()
_SAYS_ORDER = re.compile(r"order|rank|sort|step|sequence|path|route|top(?!ic)", re.IGNORECASE)


class JsonFields(Match):
    """The share of the expected fields that the output has right. Other fields don't count."""

    def __init__(self) -> None:
        self._schema: dict[str, Any] | None = None

    def prepare(self, cases: Sequence[Case]) -> None:
        self._schema = _schema_of_cases(cases)

    def format_note(self, cases: Sequence[Case]) -> str:
        return schema_note(self._schema or _schema_of_cases(cases))

    def score(self, output: str, case: Case) -> Evaluation:
        wanted = _required_object(case.expected)
        given = self.answer_in(output, wanted)
        if given is None:
            problem = f"{UNDECIDED}. The output should be a JSON object: {as_text(wanted)}"
            return Evaluation(0.0, feedback=problem)
        fields = dict(_fields(wanted, ()))
        wrong = [
            f"{'.'.join(path)} should be {json.dumps(value, ensure_ascii=False)}"
            for path, value in fields.items()
            if not self.is_right(self.field_of(given, path), value, "".join(path[-1:]))
        ]
        feedback = f"Wrong: {'; '.join(wrong)}." if wrong else "Correct."
        return Evaluation(1 - len(wrong) / len(fields), feedback=feedback)

    def answer_in(self, output: str, wanted: dict[str, Any]) -> dict[str, Any] | None:
        """An object that has values, but none of the expected fields, is no answer."""
        given = likeliest_object(output, wanted)
        if given is None or not wanted or given.keys() & wanted:
            return given
        return None if plain(given) else given

    def field_of(self, value: Any, path: Path) -> Any:
        """A missing field counts as null, but not if another value stands in its object's place."""
        for name in path:
            if not isinstance(value, dict):
                return None if value is None else _NOT_AN_OBJECT
            value = value.get(name)
        return value

    def is_right(self, given: Any, wanted: Any, name: str) -> bool:
        if isinstance(given, str) and isinstance(wanted, str):
            return is_same(given, wanted)
        if _are_labels(given) and _are_labels(wanted) and not _SAYS_ORDER.search(name):
            return sorted(plain(given)) == sorted(plain(wanted))
        return bool(plain(given) == plain(wanted))


def likeliest_object(output: str, wanted: dict[str, Any]) -> dict[str, Any] | None:
    """The last object that has an expected field, or else the last of all."""
    objects = list(json_objects_in(output))
    likely = [each for each in objects if each.keys() & wanted] or objects
    return likely[-1] if likely else None


def schema_note(schema: Mapping[str, Any]) -> str:
    """In the prompt, since many servers reject a schema in the request, or parts of one."""
    return f"Reply with JSON that follows this schema, and nothing else:\n{as_text(schema)}"


def as_object(expected: Any) -> dict[str, Any] | None:
    """A table's cell holds it as text."""
    try:
        value = json.loads(as_text(expected))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _required_object(expected: Any) -> dict[str, Any]:
    if (value := as_object(expected)) is None:
        raise ConfigurationError(
            'the scorer "json" needs each expected answer to be a JSON object, '
            f"not {as_text(expected)[:80]!r}"
        )
    return value


def _are_labels(value: Any) -> bool:
    """Different texts of a few words each, unlike a recipe's sentences or a tag for each word."""
    if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        return False
    return len(set(value)) == len(value) and all(len(item.split()) <= 4 for item in value)


def _schema_of_cases(cases: Sequence[Case]) -> dict[str, Any]:
    return _schema_of([_required_object(case.expected) for case in cases])


def _schema_of(values: list[Any]) -> dict[str, Any]:
    """Names and types only, so that it gives away no answer."""
    types = sorted({_TYPES[type(value)] for value in values})
    schema: dict[str, Any] = {"type": types[0] if len(types) == 1 else types}
    if objects := [each for each in values if isinstance(each, dict)]:
        names = dict.fromkeys(name for each in objects for name in each)
        schema["properties"] = {
            name: _schema_of([each[name] for each in objects if name in each]) for name in names
        }
    if items := [item for each in values if isinstance(each, list) for item in each]:
        schema["items"] = _schema_of(items)
    return schema


def _fields(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _fields(item, (*path, name))
    else:
        yield path, value


def plain(value: Any) -> Any:
    """Without case or null fields. In Python, though not in JSON, true equals 1."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, bool):
        return ("boolean", value)
    return value.strip().casefold() if isinstance(value, str) else value
