"""Writes values as text for a model, and finds them in its replies."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import to_jsonable_python

_SLACK = 50
"""Room for the note of what was left out."""
_ERROR = re.compile(r"\b\w{0,40}(?:Error|Exception|ERROR|FAILED|error\b).*")


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    # pydantic's own writer refuses a lone surrogate, as in a list of file names.
    plain = to_jsonable_python(value, fallback=str, bytes_mode="base64")
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":"))


def tagged(sections: Iterable[tuple[str, str | None]]) -> str:
    """The sections that have a text, each between tags of its name."""
    return "\n".join(f"<{name}>\n{text}\n</{name}>" for name, text in sections if text is not None)


def clipped(text: str, longest: int) -> str:
    """Keeps both ends, as a label or a conclusion tends to come last."""
    if len(text) <= longest:
        return text
    start, end = text[: longest // 2], text[longest // 2 - longest :]
    return f"{start} [... {len(text) - longest:,} characters left out ...] {end}"


def abridged(value: object, longest: int) -> str:
    """As text. The longest parts give way first, so that a short one, such as an error, stays."""
    text, room = as_text(value), longest
    if len(text) <= longest:
        return text
    plain = value if isinstance(value, str) else json.loads(text)
    while len(text) > longest + _SLACK and room > _SLACK:
        text, room = as_text(_shortened(plain, room)), room * 3 // 4
    return clipped(text, longest + _SLACK)


def _shortened(value: Any, room: int) -> Any:
    """With texts of about `room` characters at most, and lists in proportion."""
    if isinstance(value, dict):
        return {name: _shortened(item, room) for name, item in value.items()}
    if isinstance(value, list):
        ends = max(1, room // 50)
        if len(middle := value[ends:-ends]) > 1:
            errors = [item for item in middle if _ERROR.search(as_text(item))]
            value = [*value[:ends], "[...]", *errors[:1], "[...]", *value[-ends:]]
        return [_shortened(item, room) for item in value]
    if not isinstance(value, str) or len(value) <= room:
        return value
    errors = _ERROR.findall(value[room // 3 : -room // 3])
    if not errors:
        return clipped(value, room)
    return f"{value[: room // 3]} [...] {errors[-1][: room // 3]} [...] {value[-room // 3 :]}"


def json_objects_in(text: str) -> Iterator[dict[str, Any]]:
    """The outermost ones, whatever prose, braces or code fences stand around them."""
    decoder, end = json.JSONDecoder(strict=False), 0
    for start in re.finditer(r'\{\s*["}]', text):
        if start.start() >= end:
            try:
                found, end = decoder.raw_decode(text, start.start())
            except (ValueError, RecursionError):
                continue
            yield found


def encodable(text: str) -> str:
    """A lone surrogate, as in the name of some files, would make every later request fail."""
    return text.encode(errors="replace").decode()
