"""Reads the columns of examples, and writes values into prompts."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

from pydantic_core import to_jsonable_python

from gepa_stoppers import ConfigurationError


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    # pydantic's own writer refuses a lone surrogate, as in a list of file names.
    plain = to_jsonable_python(value, fallback=str, bytes_mode="base64")
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":"))


def column(example: object, key: str) -> str | None:
    """A mapping's entry or an object's attribute, as text. None if it is missing or blank."""
    value = example.get(key) if isinstance(example, Mapping) else getattr(example, key, None)
    return None if value is None or not (text := as_text(value)).strip() else text


def required_column(example: object, key: str, option: str) -> str:
    if (text := column(example, key)) is not None:
        return text
    has = f"the keys {', '.join(map(repr, example))}" if isinstance(example, Mapping) else "no keys"
    raise ConfigurationError(
        f"an example has no {key!r}, or a blank one. It has {has}: {as_text(example)[:80]}. "
        f"Fill it in, or name another with {option}."
    )


def tagged(sections: Iterable[tuple[str, str | None]]) -> str:
    """The sections that have a text, each between tags of its name."""
    return "\n".join(f"<{name}>\n{text}\n</{name}>" for name, text in sections if text is not None)
