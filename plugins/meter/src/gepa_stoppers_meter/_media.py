"""Finds the images and files in a message of any format, and bounds their tokens."""

from __future__ import annotations

import base64
import io
import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ._formats.base import Json, table
from ._memory import Memory
from ._providers.base import Image

PAGE_TOKENS = 8_000
"""For a page of a PDF, which is read both as text and as a picture."""

_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_FILES = ("file", "input_file", "document", "document_url")
_RECORDINGS = ("input_audio", "audio_url", "audio", "video_url", "video")
_GEMINI = ("inlineData", "inline_data", "fileData", "file_data")
_NAMED_BY_KEY = {*_GEMINI, "image", "document", "video", "audio"}
_NESTED = {
    "content",
    "output",
    "result",
    "parts",
    "functionResponse",
    "function_response",
    "toolResult",
}
_HOLDERS = ("source", "file", "image_url", "input_audio", "audio_url", "video_url")
_DATA = ("data", "bytes", "file_data", "url", "image_url", "document_url", "file_url")
_IMAGE_HEADER_CHARACTERS = 400_000
"""A JPEG's size comes after its metadata and thumbnail."""


class Medium(NamedTuple):
    kind: str
    """`image`, `file`, `recording`, or `item` for one that the server has stored."""
    part: Json
    data: str | None = None
    """In base 64, unless the request only refers to it."""


def media_in(message: object) -> Iterator[Medium]:
    pending = [message]
    while pending:
        if isinstance(node := pending.pop(), list):
            pending += node
        elif isinstance(node, dict):
            if medium := _medium(node):
                yield medium
            else:  # Not into a tool call's arguments, which may be any JSON.
                pending += [node[name] for name in node.keys() & _NESTED]
                if isinstance(images := node.get("images"), list):  # As Ollama has them.
                    pending += ({"image": {"bytes": each}} for each in images)


def tokens_of(medium: Medium, image_tokens: Callable[[Image], int], memory: Memory) -> int | None:
    """Besides a token for each byte that is not its data. None if the request does not show."""
    if medium.kind == "item":
        return memory.reply_sizes.get(str(medium.part.get("id")))
    if medium.kind == "image":
        detail = medium.part.get("detail") or table(medium.part.get("image_url")).get("detail")
        return image_tokens(Image(_dimensions(medium.data or ""), str(detail or "")))
    if medium.data is None:
        return None
    if medium.data.startswith("JVBER"):  # %PDF
        return _pages(medium.data, memory) * PAGE_TOKENS or None
    # Text or a recording takes more bytes than tokens, but an archive such as a .docx may not.
    return None if medium.data.startswith("UEs") else len(medium.data)


def _medium(part: Json) -> Medium | None:
    kind = part.get("type")
    if kind is None:  # Bedrock and Gemini name a part by its key.
        for name in part.keys() & _NAMED_BY_KEY:
            if inner := table(part[name]):
                mime = str(inner.get("mimeType") or inner.get("mime_type") or name)
                if "text" in table(inner.get("source")):
                    return None
                return Medium(_kind(mime.partition("/")[0]), inner, _data(inner))
        return Medium("item", part) if part.keys() == {"id"} else None
    is_stored_reasoning = (
        kind == "reasoning" and part.get("id") and not part.get("encrypted_content")
    )
    if kind == "item_reference" or (is_stored_reasoning and not part.get("content")):
        return Medium("item", part)
    is_text = table(part.get("source")).get("type") in ("text", "content")
    if kind in (*_IMAGES, *_FILES, *_RECORDINGS) and not is_text:
        return Medium(_kind(kind), part, _data(part))
    return None


def _kind(name: object) -> str:
    return "image" if name in _IMAGES else "recording" if name in _RECORDINGS else "file"


def _data(part: Json) -> str | None:
    for holder in (part, *(table(part.get(name)) for name in _HOLDERS)):
        for name in _DATA:
            if isinstance(text := holder.get(name), str):
                if text.startswith("data:"):
                    return text.partition(",")[2]
                if not name.endswith("url"):
                    return text
    return None


def _decoded(data: str) -> io.BytesIO:
    """Gemini's SDK uses the alphabet for URLs. This reads either."""
    return io.BytesIO(base64.urlsafe_b64decode(data + "=="))


def _dimensions(data: str) -> tuple[int, int] | None:
    import imagesize

    try:
        width, height = imagesize.get(_decoded(data[:_IMAGE_HEADER_CHARACTERS]))
    except Exception:  # It is for the server to reject a broken image.
        return None
    return (int(width), int(height)) if width >= 1 and height >= 1 else None


def _pages(data: str, memory: Memory) -> int:
    """0 if they cannot be counted. A conversation sends its files again with every call."""
    if (pages := memory.page_counts.get(hash(data))) is None:
        import pypdf  # Slow to import.

        logging.getLogger("pypdf").addHandler(_QUIET)
        try:
            pages = len(pypdf.PdfReader(_decoded(data)).pages)
        except Exception:
            pages = 0
        memory.page_counts.put(hash(data), pages)
    return pages


_QUIET = logging.NullHandler()
"""Keeps a damaged file's warnings off the terminal of a program that has set up no logging."""
