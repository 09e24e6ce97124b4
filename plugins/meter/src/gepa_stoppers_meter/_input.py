"""The most input tokens that a request can come to, whatever the tokenizer.

No token is shorter than a byte, so text is bounded by its size. That is about four times too
high, so the part of a conversation that the provider has counted before is taken at its count.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from typing import Any

from ._formats.base import Format, Json, table, tables
from ._json import canonical
from ._media import media_in, tokens_of
from ._memory import Memory
from ._providers.base import Image

# JSON's punctuation is longer than a message's role markers. These allow for what else a provider
# adds: a chat template's preamble, and instructions on how to call tools or to follow a schema.
_AROUND_REQUEST = 128
_AROUND_TOOLS = 1024

_STORED = ("conversation", "cachedContent", "cached_content", "resumption")
_UNSEEN_REPLY = "a stored reply of unknown size"
_SCHEMAS = ("output_config", "outputConfig", "output_format")
_NOT_READ = (
    *("stream", "stream_options", "metadata", "user", "prompt_cache_key", "client_metadata"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "inferenceConfig"),
)
"""By the model, so that a change to them does not make another conversation."""


class InputSize:
    def __init__(
        self,
        place: str,
        format: Format,
        body: Json,
        memory: Memory,
        image_tokens: Callable[[Image], int],
    ) -> None:
        """`place` tells the server and the model from others."""
        self._memory, self._image_tokens = memory, image_tokens
        self.unsized: str | None
        """Names a part that only the model's context window bounds."""
        self.largest_medium = "", 0
        self.has_recordings = False
        self._earlier_reasoning = 0

        messages = body.get(name := format.conversation_field)
        messages = messages if isinstance(messages, list) else [messages]
        rest = {key: value for key, value in body.items() if key not in (name, *_NOT_READ)}
        texts = [_without_cache_markers(each) for each in (rest, *messages)]
        settled, choice = _apart_from_tool_choice(rest)
        self._has_tools_off = b"none" in canonical(choice).lower()
        same = [_without_cache_markers(settled) if choice else texts[0], *texts[1:]]
        self._digest, known, counted = self._longest_known(place, same)

        sizes = [self._size(each, text) for each, text in zip(messages, texts[1:], strict=True)]
        sizes.insert(0, self._around(body, texts[0], format.continues(body)))
        self.tokens, self.unsized = _total(sizes)
        # A stored conversation grows between two requests that look the same.
        if counted is not None and not body.get("conversation"):
            new, unsized = _total(sizes[1 + known :])
            from_the_count = _AROUND_REQUEST + counted + new
            self.tokens = from_the_count if self.unsized else min(self.tokens, from_the_count)
            self.unsized = unsized

    def remember(self, input_tokens: int, output_tokens: int, reasoning_tokens: int) -> None:
        """Some providers count a conversation's old reasoning again, so its total is kept."""
        if self._has_tools_off:  # Some servers then leave the tools out of the prompt.
            return
        counts = input_tokens, self._earlier_reasoning, output_tokens, reasoning_tokens
        self._memory.conversations.put(self._digest, counts)

    def _longest_known(self, place: str, texts: list[bytes]) -> tuple[bytes, int, int | None]:
        """The request's hash, how many of its messages an earlier one had, and their tokens."""
        digest, known, counted = hashlib.sha256(place.encode(errors="replace")), 0, None
        for messages, text in enumerate(texts):
            digest.update(text)
            if earlier := self._memory.conversations.get(digest.digest()):
                read, before, written, reasoned = earlier
                is_repeated = messages == len(texts) - 1  # Then that reply is no part of this one.
                self._earlier_reasoning = before + (0 if is_repeated else reasoned)
                known, counted = messages, read + before + (0 if is_repeated else written)
        return digest.digest(), known, counted

    def _size(self, message: object, text: bytes) -> tuple[int, str | None]:
        size, unsized = len(text) + 1, None
        for medium in media_in(message):
            self.has_recordings |= medium.kind == "recording"
            if (tokens := tokens_of(medium, self._image_tokens, self._memory)) is None:
                unsized = f"{'an' if medium.kind == 'item' else 'a'} {medium.kind} of unknown size"
            else:
                size += tokens - len(medium.data or "")
                if tokens > self.largest_medium[1]:
                    self.largest_medium = medium.kind, tokens
        return size, unsized

    def _around(self, body: Json, text: bytes, earlier: str | None) -> tuple[int, str | None]:
        """For all but the messages."""
        tokens = _AROUND_REQUEST + len(text) + _tools(body)
        unsized = next(filter(body.get, _STORED), None)
        if earlier and not unsized:
            known = self._memory.reply_sizes.get(earlier)
            tokens, unsized = tokens + (known or 0), None if known else _UNSEEN_REPLY
        for name in ("content", "system", "systemInstruction", "system_instruction"):
            if isinstance(part := body.get(name), list | dict):
                size, problem = self._size(part, b"")
                tokens, unsized = tokens + size, unsized or problem
        return tokens, unsized


def _apart_from_tool_choice(rest: Json) -> tuple[Json, list[object]]:
    """A last answer has its tools switched off, which leaves the conversation the same."""
    others, config = dict(rest), dict(table(rest.get("toolConfig")))
    others["toolConfig"] = config
    found = [others.pop("tool_choice", None)]
    found += [config.pop(name, None) for name in ("functionCallingConfig", "toolChoice")]
    choice: list[object] = list(filter(None, found))
    return ({key: it for key, it in others.items() if it != {}} if choice else rest), choice


def _total(sizes: list[tuple[int, str | None]]) -> tuple[int, str | None]:
    return sum(size for size, _ in sizes), next((name for _, name in sizes if name), None)


def _tools(body: Json) -> int:
    """Chat templates print schemas indented. A provider's own tools bring a prompt each."""
    tools = tables(body.get("tools")) or tables(body.get("functions"))
    tools = tools or tables(table(body.get("toolConfig")).get("tools"))
    schemas = _AROUND_TOOLS * any(map(body.get, _SCHEMAS))
    if not tools:
        return schemas
    built_in = sum(tool.get("type", "function") not in ("function", "custom") for tool in tools)
    indentation = len(json.dumps(tools, indent=4)) - len(canonical(tools))
    return schemas + _AROUND_TOOLS * (1 + built_in) + indentation


def _without_cache_markers(value: Any) -> bytes:
    """As JSON. A client moves its marker with each turn, which leaves the conversation the same."""
    is_plain = isinstance(value, dict) and "role" in value and "cache_control" not in value
    has_blocks = not is_plain or isinstance(value.get("content"), list)
    return canonical(_unmarked(value) if has_blocks else value)


def _unmarked(value: Any) -> Any:
    if isinstance(value, list):
        return [_unmarked(each) for each in value if "cachePoint" not in table(each)]
    if not isinstance(value, dict):
        return value
    plain = {key: _unmarked(each) for key, each in value.items() if key != "cache_control"}
    match plain.get("content"):  # A text is made a block only to carry a marker.
        case [{"type": "text", "text": str(text), **others}] if not others:
            plain["content"] = text
    return plain
