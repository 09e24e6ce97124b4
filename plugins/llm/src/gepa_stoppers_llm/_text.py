"""Writes values as text for a model."""

from __future__ import annotations

import json
from collections.abc import Iterable

from pydantic_core import to_jsonable_python


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    # pydantic's own writer refuses a lone surrogate, as in a list of file names.
    plain = to_jsonable_python(value, fallback=str, bytes_mode="base64")
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":"))


def tagged(sections: Iterable[tuple[str, str | None]]) -> str:
    """The sections that have a text, each between tags of its name."""
    return "\n".join(f"<{name}>\n{text}\n</{name}>" for name, text in sections if text is not None)


def encodable(text: str) -> str:
    """A lone surrogate, as in the name of some files, would make every later request fail."""
    return text.encode(errors="replace").decode()
