"""Turns users' values into JSON, to keep them or to tell later whether they have changed."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import hashlib
import json
import numbers
import os
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from typing import Any

from ._errors import ConfigurationError

canonical_json = json.JSONEncoder(sort_keys=True).encode

_SPELLED_OUT = (
    *(datetime.date, datetime.time, datetime.timedelta),
    *(enum.Enum, numbers.Number, os.PathLike, range, uuid.UUID),
)


def nearest_json(value: Any) -> Any:
    """The nearest thing that JSON can hold. This never raises, whatever a user returns."""
    if value is None or type(value) in (str, bool):
        return value
    try:
        return json.loads(json.dumps(value, default=_or_repr, skipkeys=True), parse_constant=str)
    except Exception:
        return f"<{type(value).__qualname__}>"


def exact_json(value: Any) -> Any:
    """As JSON would give it back, with None for NaN and infinity. Raises if it has no such form."""
    import pydantic_core  # Slow to import.

    def convert(each: Any) -> Any:
        if isinstance(each, Set):  # Its own order differs from one process to the next.
            return sorted(map(exact_json, each), key=canonical_json)
        return _sets_sorted(each, pydantic_core.to_jsonable_python(each))

    return json.loads(json.dumps(value, default=convert), parse_constant=lambda _: None)


def _sets_sorted(value: Any, as_json: Any) -> Any:
    """pydantic has made lists of the sets inside `value`, which shows which lists those are."""
    if isinstance(as_json, dict):
        parts = value if isinstance(value, Mapping) else _attributes(value, as_json)
        if len(parts) == len(as_json):
            pairs = zip(as_json.items(), parts.values(), strict=True)
            return {key: _sets_sorted(part, each) for (key, each), part in pairs}
    elif isinstance(as_json, list) and isinstance(value, Collection) and len(value) == len(as_json):
        items = list(map(_sets_sorted, value, as_json))
        return sorted(items, key=canonical_json) if isinstance(value, Set) else items
    return as_json


def _attributes(value: object, names: Iterable[str]) -> dict[str, object]:
    """A pydantic model's JSON has its fields' aliases."""
    fields = getattr(type(value), "model_fields", {}).items()
    own = {field.serialization_alias or name: name for name, field in fields}
    return {name: getattr(value, own.get(name, name), None) for name in names}


def _or_repr(value: object) -> object:
    import pydantic_core

    if isinstance(value, bytes | Iterator):  # Converting an iterator would use it up.
        return repr(value)
    return pydantic_core.to_jsonable_python(value, fallback=repr, bytes_mode="base64")


def digest(values: Iterable[object]) -> str:
    """A hash of the values' contents, which is the same in every process."""
    sha256 = hashlib.sha256()
    for value in values:
        sha256.update(f"{_content_as_text(value)}\n".encode())
    return sha256.hexdigest()


def fingerprint(value: object) -> str:
    """A hash of the contents, which is the same in every process, as `depends_on` uses."""
    return digest([value])


def fingerprints(depends_on: object) -> dict[str, str]:
    if not isinstance(depends_on, Mapping | None):
        raise ConfigurationError(
            f"depends_on should map names to values, not be a {type(depends_on).__name__}"
        )
    return {str(name): fingerprint(value) for name, value in (depends_on or {}).items()}


def identity_of(value: object) -> object:
    """Equal for values with the same contents. A part that can't be read equals only itself."""

    def content(each: object) -> object:
        found = _content(each, read_attributes=each is value)
        name = getattr(each, "__qualname__", type(each).__qualname__)
        return f"{name} at {id(each)}" if isinstance(found, str) and found == name else found

    try:
        return json.dumps(value, sort_keys=True, default=content)
    except Exception:
        return id(value)


def _content_as_text(value: object) -> str:
    def content(each: object) -> object:
        # An object of an unknown class deeper down may be a client or a cache, which changes.
        return _content(each, read_attributes=each is value)

    try:
        return json.dumps(value, sort_keys=True, default=content)
    except Exception:
        return type(value).__qualname__


def _content(value: Any, *, read_attributes: bool) -> object:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(kind) if f.compare}
    if isinstance(value, Set):
        return sorted(map(_content_as_text, value))
    if isinstance(value, bytes | bytearray):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, _SPELLED_OUT):
        return str(value)
    for method in ("model_dump", "tolist", "tobytes"):  # pydantic, arrays and images.
        if hasattr(kind, method):
            return getattr(value, method)()
    if hasattr(kind, "items"):  # Mappings, and DSPy's examples.
        return dict(value.items())
    if name := getattr(value, "__qualname__", None):  # Functions and classes.
        return name
    if read_attributes:
        slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
        names = {*getattr(value, "__dict__", ()), *slots}
        if public := [name for name in names if not name.startswith("_")]:
            return {name: getattr(value, name, None) for name in public}
    return kind.__qualname__
