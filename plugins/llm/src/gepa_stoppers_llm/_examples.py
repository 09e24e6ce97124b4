"""Reads the columns of examples."""

from __future__ import annotations

from collections.abc import Mapping

from gepa_stoppers import ConfigurationError

from ._text import as_text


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
