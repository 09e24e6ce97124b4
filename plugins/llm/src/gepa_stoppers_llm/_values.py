"""Reads a value from an example, whatever format the data came in."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

MISSING = object()
_TEXT = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_LIST_OF_TEXTS = re.compile(rf"\[\s*(?:(?:{_TEXT})\s*(?:,\s*)?)+\]")


def value_at(example: object, key: str) -> Any:
    """The key or attribute of that name, or else what it leads to as a dotted path."""
    if (value := _member(example, key)) is not MISSING:
        return value
    for dot in re.finditer(r"\.", key):
        if (inner := _member(example, key[: dot.start()])) is not MISSING:
            return value_at(parsed(inner), key[dot.end() :])
    return MISSING


def as_list(value: Any) -> Any:
    """A list of texts that a table's cell holds as JSON, pandas or NumPy write it. Else `value`."""
    if not (isinstance(value, str) and _LIST_OF_TEXTS.fullmatch(value.strip())):
        return value
    if isinstance(items := parsed(value), list):
        return items
    try:
        return [ast.literal_eval(item) for item in re.findall(_TEXT, value)]
    except (SyntaxError, ValueError):
        return value


def _member(value: object, name: str) -> Any:
    if isinstance(value, Mapping):
        return value.get(name, MISSING)
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        if re.fullmatch(r"-?\d+", name):
            return value[int(name)] if -len(value) <= int(name) < len(value) else MISSING
        members = [_member(item, name) for item in value]
        return [each for each in members if each is not MISSING] or MISSING
    return MISSING if isinstance(value, str) else getattr(value, name, MISSING)


def parsed(value: Any) -> Any:
    """A table's cell holds nested values as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value
