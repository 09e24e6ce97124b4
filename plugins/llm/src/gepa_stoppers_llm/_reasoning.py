"""Takes a model's reasoning out of a reply, for servers that leave it in the text."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelResponse

    from ._results import TextResult

AS_WRITTEN = "gepa_stoppers.as_written"
"""In a reply's metadata: its text before pydantic-ai took tags out of it."""

NATIVE_TAGS = ("think",)
"""What models write by themselves. A prompt may ask for the others."""
_ALL_TAGS = (*NATIVE_TAGS, "thinking", "thought", "reasoning")

_QUOTED = (
    r"```.*?```|`[^`\n]*`|(?P<quote>[\"'])</?\w+>(?P=quote)"
    r"|<new_text>(?:(?!<new_text>).)*?</new_text>"
    r"|(?<=\w )</\w+>(?=[.,;:)]| [a-z])"  # As in "end with </think> and then answer".
)


def without_reasoning(text: str, tags: Collection[str] = _ALL_TAGS) -> str:
    """Reasoning may lack its opening tag, which a chat template supplied, or its closing one.

    A tag in code, in quotes or in a proposal is text.
    """
    tag = rf"<(?P<closes>/)?(?P<name>(?i:{'|'.join(tags)}))>|\[(?P<ends>/)?THINK\]"
    any_tag = re.compile(tag)
    last_closer = {_name(each): each for each in any_tag.finditer(text) if _is_closing(each)}
    scanner, kept, position = re.compile(f"{_QUOTED}|(?P<tag>{tag})", re.DOTALL), "", 0
    opened: set[str] = set()
    while found := scanner.search(text, position):
        kept += text[position : found.start()]
        position = found.end()
        if not found["tag"] or (_is_closing(found) and _name(found) in opened):
            kept += found[0]
        elif _is_closing(found):  # All before it was reasoning.
            kept, position = "", len(text) - len(text[position:].lstrip())
            opened.add(_name(found))
        else:
            name, is_first = _name(found), not kept or kept.isspace()
            opened.add(name)
            is_closed = name in last_closer and last_closer[name].start() >= position
            if is_closed or is_first:
                ends = filter(_is_closing, any_tag.finditer(text, position))
                end = next((a for a in ends if _name(a) == name or not is_closed), None)
                position = end.end() if end else len(text)
            elif name in NATIVE_TAGS and kept.endswith("\n"):
                position = len(text)
            else:
                kept += found[0]
    return kept + text[position:]


def _name(tag: re.Match[str]) -> str:
    return (tag["name"] or "think").lower()


def _is_closing(tag: re.Match[str]) -> bool:
    return bool(tag["closes"] or tag["ends"])


def as_written(reply: ModelResponse) -> str:
    joined = "".join(part.content for part in reply.parts if part.part_kind == "text")
    return str((reply.metadata or {}).get(AS_WRITTEN, joined))


def last_reply(result: TextResult) -> ModelResponse:
    return next(each for each in reversed(result.messages) if each.kind == "response")
