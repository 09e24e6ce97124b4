"""The most input tokens that a request can come to, whatever the tokenizer."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .base import Json, table, tables

# No token is shorter than a byte, and JSON's punctuation is longer than a message's role markers.
# These allow for what a provider adds: a chat template's preamble, and how to call tools.
_AROUND_REQUEST = 128
_AROUND_TOOLS = 1024
_IMAGE = 50_000
"""gpt-4o-mini counts the most for an image: 48,169 tokens."""

_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_OTHER_MEDIA = ("file", "input_file", "input_audio", "audio_url", "video_url", "item_reference")
_GEMINI_MEDIA = ("inlineData", "inline_data", "fileData", "file_data")
_NESTED = ("content", "output", "parts", "functionResponse", "function_response")
_STORED = ("conversation", "cachedContent", "cached_content", "thread", "resumption")


class InputSize(NamedTuple):
    tokens: int
    """For all that can be sized."""
    unsized: str | None
    """Names a part that cannot, so that only the model's context window bounds it."""


def input_size(body: Json, earlier_replies: Mapping[str, int]) -> InputSize:
    """`earlier_replies` has the tokens of each reply and reasoning item seen so far, by its id."""
    tokens = _AROUND_REQUEST + _bytes(body) + _tools(body)
    unsized = next(filter(body.get, _STORED), None)
    if earlier := body.get("previous_response_id"):
        known = earlier_replies.get(str(earlier))
        tokens, unsized = tokens + (known or 0), unsized if known else "previous_response_id"
    for kind, part in _media(body):
        if kind == "image":
            tokens += _IMAGE - _bytes(part)
        elif (known := earlier_replies.get(str(part.get("id")))) is not None:
            tokens += known
        else:
            unsized = f"input of the type {kind!r}"
    return InputSize(tokens, unsized)


def _tools(body: Json) -> int:
    """Chat templates print schemas indented. A provider's own tools bring a prompt each."""
    tools = tables(body.get("tools")) or tables(body.get("functions"))
    if not tools:
        return 0
    built_in = sum(tool.get("type", "function") not in ("function", "custom") for tool in tools)
    return _AROUND_TOOLS * (1 + built_in) + len(json.dumps(tools, indent=4)) - _bytes(tools)


def _media(body: Json) -> Iterator[tuple[str, Json]]:
    pending = [body.get(name) for name in ("messages", "input", "contents")]
    while pending:
        if isinstance(node := pending.pop(), list):
            pending += node
        elif isinstance(node, dict):
            if kind := _kind_of_media(node):
                yield kind, node
            else:  # Not into a tool call's arguments, which may be any JSON.
                pending += (node.get(name) for name in _NESTED)


def _kind_of_media(part: Json) -> str | None:
    kind = part.get("type")
    if kind == "document" and table(part.get("source")).get("type") != "text":
        return "document"
    if kind == "reasoning" and part.get("id") and not part.get("encrypted_content"):
        return "reasoning"
    if kind in _IMAGES or kind in _OTHER_MEDIA:
        return "image" if kind in _IMAGES else str(kind)
    for data in (table(part[name]) for name in _GEMINI_MEDIA if part.get(name)):
        return str(data.get("mimeType") or data.get("mime_type") or "file").partition("/")[0]
    # A stored item may be named by its id alone.
    return "item_reference" if part.keys() == {"id"} else None


def _bytes(value: object) -> int:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode(errors="replace"))
