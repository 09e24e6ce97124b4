"""Reads an agent's input and expected answer from an example."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import is_
from typing import Any, NamedTuple, Self

from gepa_stoppers import ConfigurationError

from ._errors import Warnings
from ._multiple_choice import LETTERS, first_index, lettered_options, with_letters
from ._text import as_text, clipped
from ._values import MISSING, as_list, parsed, value_at

Message = dict[str, str]
_SLOT = re.compile(r"\{(\{[^{}]*\})\}|\{(\w[\w .-]*)\}")
_PRINTED = re.compile(r"""\s*[\[{][\[{\s]*["']""")
# NumPy puts no comma between objects, and prints an inner list as array([...], dtype=object).
_NUMPY = re.compile(
    r"""("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')|(?<=\})(\s+)(?=\{)|array\(|,\s*dtype=\w+\)"""
)
_NO_HEADER = (
    " If those keys are values, the header may be missing: "
    "name the columns with `columns` in the run file."
)
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "model", "gpt", "ai"), "assistant"),
}


@dataclass(frozen=True)
class Columns:
    """Which of an example's columns a model may see. The others never leave the process."""

    input_key: str
    input_template: str | None
    expected_key: str
    reflection_keys: Sequence[str]
    options_key: str | Sequence[str] | None = None
    labels: Sequence[str] | None = None
    answer_separator: str | None = None
    first_index: int | None = None
    """Where the expected answers count from, if they are places among the options or labels."""

    def check(self, examples: Sequence[object]) -> None:
        keys = [self.input_key] if self.input_template is None else _names_in(self.input_template)
        if not keys:
            raise ConfigurationError('input_template names no column, as in "{subject}: {body}"')
        for example in examples:
            self.messages(example)
        for key in keys:
            if any(self._gives_away_answer(example, key) for example in examples):
                raise ConfigurationError(
                    f"the input {key!r} holds the expected answer {self.expected_key!r}, which the "
                    "model would be sent. Name only the question in input_key or input_template"
                )
        for key in self.reflection_keys:
            if all(value_at(example, key) is MISSING for example in examples):
                raise _bad_example(examples[0], f"no {key!r}", "Correct reflection_keys.")

    def reading_indexes(self, examples: Sequence[object], warnings: Warnings) -> Self:
        """With `first_index` set, if the examples' whole numbers are places and not answers."""
        options = [
            self.labels or list(lettered_options(self.input(each)).values()) for each in examples
        ]
        if sum(map(bool, options)) <= len(examples) / 2:  # A few questions have parts a) and b).
            return self
        indexes = (_as_index(self._given_answer(each)) for each in examples)
        pairs = zip(indexes, options, strict=True)
        numbered = [(index, names) for index, names in pairs if index is not None and names]
        return replace(self, first_index=first_index(numbered, warnings))

    def messages(self, example: object) -> list[Message]:
        """A chat's last message is left out if it is the assistant's, since that is the answer."""
        if self.input_template is not None:
            turns = [_Turn("user", self._filled(self.input_template, example))]
        else:
            given = self._given_input(example)
            turns = self._asked(given, example) or [_Turn("user", self._as_sent(given))]
        messages = [_message(turn, example) for turn in turns]
        if self.options_key is not None and not lettered_options(messages[-1]["content"]):
            messages[-1]["content"] += f"\n\n{self._options(example)}"
        return messages

    def input(self, example: object) -> str:
        """As one text, for a critic, the reflection model and the report."""
        return _transcript(self.messages(example))

    def expected(self, example: object) -> Any:
        """None if it is missing or blank. Several accepted answers are a list."""
        answer = self._given_answer(example)
        if self.first_index is not None and (index := _as_index(answer)) is not None:
            names = self.labels or list(lettered_options(self.input(example)))
            return names[index - self.first_index] if names else answer
        if self.answer_separator and isinstance(answer, str) and self.answer_separator in answer:
            return [each.strip() for each in answer.split(self.answer_separator)]
        return as_list(answer)

    def required_expected(self, example: object) -> Any:
        if (answer := self.expected(example)) is None:
            raise _blank_column(example, self.expected_key, "expected_key")
        return answer

    def shown(self, example: object) -> dict[str, Any]:
        """To the reflection model, and in the report."""
        extra = {key: _nonblank(example, key) for key in self.reflection_keys}
        fields = {"input": self.input(example), "expected": self.expected(example)}
        fields |= {key: value for key, value in extra.items() if key not in fields}
        return {name: value for name, value in fields.items() if value is not None}

    def _given_input(self, example: object) -> Any:
        if isinstance(example, str) or (isinstance(example, Sequence) and _turns_of(example)):
            return example
        if (given := _nonblank(example, self.input_key)) is not None:
            return given
        if self.input_key == "input" and _turns_of(chat := value_at(example, "messages")):
            return chat
        raise _blank_column(example, self.input_key, "input_key or input_template")

    def _given_answer(self, example: object) -> Any:
        if (answer := _nonblank(example, self.expected_key)) is not None:
            return _answer_in(_turns_of(answer)) or answer
        if self.input_template is None:
            return _answer_in(_turns_of(self._given_input(example)))
        chats = (_turns_of(value_at(example, name)) for name in _names_in(self.input_template))
        return next(filter(None, map(_answer_in, chats)), None)

    def _asked(self, value: object, example: object) -> list[_Turn]:
        """The turns of a chat that lead up to its answer. Empty if `value` is no chat."""
        if (turns := _turns_of(value)) and not _without_answer(turns):
            raise _bad_example(
                example, "a chat with only the assistant's messages", "Add a question."
            )
        return _without_answer(turns)

    def _gives_away_answer(self, example: object, key: str) -> bool:
        """Whether `key` is the expected answer, a part of it, or a value that holds it."""
        outer, inner = sorted((f"{key}.".lower(), f"{self.expected_key}.".lower()), key=len)
        if not inner.startswith(outer) or _turns_of(value := value_at(example, key)):
            return False
        answer = _nonblank(example, self.expected_key)
        return answer is not None and (outer != inner or answer == value)

    def _options(self, example: object) -> str:
        if isinstance(key := self.options_key, str):
            options = as_list(parsed(value_at(example, key)))
        else:
            options = [value_at(example, each) for each in key or ()]
            while options and options[-1] in (None, ""):  # This question has fewer than others.
                options.pop()
        options = list(options.values()) if isinstance(options, Mapping) else options
        is_list = isinstance(options, list | tuple) and MISSING not in options
        if not (is_list and 2 <= len(options) <= len(LETTERS)):
            raise _bad_example(example, f"no 2 to 26 options in {key!r}", "Correct options_key.")
        return with_letters(map(as_text, options))

    def _filled(self, template: str, example: object) -> str:
        """Not `str.format`: a column's name may have a space, and a template may show some JSON."""

        def fill(slot: re.Match[str]) -> str:
            escaped, name = slot.groups()
            if escaped:
                return str(escaped)
            if (value := value_at(example, name)) is MISSING:
                advice = f"Correct input_template, or write {{{{{name}}}}} for the braces."
                raise _bad_example(example, f"no {name!r}", advice + _header_hint(example, name))
            return self._options(example) if name == self.options_key else self._as_sent(value)

        text = _SLOT.sub(fill, template)
        if all(_nonblank(example, name) is None for name in _names_in(template)):
            raise _bad_example(example, "nothing in the columns of input_template", "Fill one in.")
        return text

    def _as_sent(self, value: Any) -> str:
        """As text, and without the answer of any chat in it."""
        return "" if value is None else as_text(_without_answers(value))


class ReleasedColumns(Columns):
    """As release 0.1.0 read examples, for a run that it began: each value just as it is."""

    def expected(self, example: object) -> Any:
        return _nonblank(example, self.expected_key)

    def _asked(self, value: Any, example: object) -> list[_Turn]:
        turns = _turns_of(value) if isinstance(value, list | tuple) else []
        return turns if turns and all("content" in each for each in value) else []

    def _gives_away_answer(self, example: object, key: str) -> bool:
        return False

    def _as_sent(self, value: Any) -> str:
        return "" if value is None else as_text(value)


def _nonblank(example: object, key: str) -> Any:
    value = value_at(example, key)
    return None if value is MISSING or value is None or not as_text(value).strip() else value


def _as_index(answer: object) -> int | None:
    """A column with a gap in it comes from pandas as 2.0."""
    whole = re.fullmatch(r"(-?\d{1,4})(?:\.0)?", as_text(answer).strip())
    return int(answer) if isinstance(answer, bool) else whole and int(whole[1])


def _blank_column(example: object, key: str, option: str) -> ConfigurationError:
    advice = f"Fill it in, or name another with {option}."
    return _bad_example(example, f"no {key!r}, or a blank one", advice + _header_hint(example, key))


def _header_hint(example: object, key: str) -> str:
    is_row = isinstance(example, Mapping) and all(isinstance(v, str) for v in example.values())
    return _NO_HEADER if is_row and value_at(example, key) is MISSING else ""


def _bad_example(example: object, problem: str, advice: str) -> ConfigurationError:
    has = f"the keys {', '.join(map(repr, example))}" if isinstance(example, Mapping) else "no keys"
    shown = clipped(as_text(example), 80)
    return ConfigurationError(f"an example has {problem}. It has {has}: {shown}. {advice}")


def _names_in(template: str) -> list[str]:
    return [name for _, name in _SLOT.findall(template) if name]


def _message(turn: _Turn, example: object) -> Message:
    if turn.role is None or turn.text is None:
        problem = "a chat message that is not text from the system, the user or the assistant"
        raise _bad_example(example, problem, "Remove it, or use input_template to send it as text.")
    return {"role": turn.role, "content": turn.text}


def _transcript(messages: list[Message]) -> str:
    match messages:
        case [{"role": "user", "content": text}]:
            return text
    return "\n".join(f"{each['role']}: {each['content']}" for each in messages)


class _Turn(NamedTuple):
    """Either is None if it is nothing that can be sent, such as a tool's result or an image."""

    role: str | None
    text: str | None


def _turns_of(value: object) -> list[_Turn]:
    """The turns of a chat, as OpenAI's, Gemini's or ShareGPT's data files write one.

    Empty unless it is a chat. Records that merely have a role, such as staff, are data.
    """
    messages = _nested(value)
    if isinstance(messages, Mapping) and len(messages) == 1:  # As in {"messages": [...]}.
        [messages] = messages.values()
    if not (isinstance(messages, list | tuple) and all(map(_is_message, messages))):
        return []
    return list(map(_turn, messages))


def _nested(value: Any) -> Any:
    """What a table's cell holds as JSON, or as pandas writes it, which is Python's repr."""
    if isinstance(value := parsed(value), str) and _PRINTED.match(value):
        source = _NUMPY.sub(lambda found: "," if found[2] else found[1] or "", value.strip())
        with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(source)
    return value


def _without_answers(value: Any) -> Any:
    """With each chat in it, at any depth, cut before its answer. If none is, `value` itself."""
    nested = _nested(value)
    if isinstance(nested, Mapping):
        parts = {key: _without_answers(part) for key, part in nested.items()}
        return value if all(map(is_, parts.values(), nested.values())) else parts
    if not isinstance(nested, list | tuple):
        return value
    if turns := _turns_of(nested):
        return nested[: len(_without_answer(turns))]
    items = list(map(_without_answers, nested))
    return value if all(map(is_, items, nested)) else items


def _without_answer(turns: list[_Turn]) -> list[_Turn]:
    """Up to the last turn that is not the assistant's."""
    places = (place for place, turn in enumerate(turns, 1) if turn.role != "assistant")
    return turns[: max(places, default=0)]


def _answer_in(turns: list[_Turn]) -> str | None:
    return turns[-1].text if turns and turns[-1].role == "assistant" else None


def _is_message(value: object) -> bool:
    if not isinstance(value, Mapping):
        return False
    if "role" in value:
        return any(key in value for key in ("content", "parts", "tool_calls"))
    return "value" in value and str(value.get("from")).lower() in _ROLES


def _turn(message: Mapping[str, Any]) -> _Turn:
    role = _ROLES.get(str(message.get("role", message.get("from"))).lower())
    content = next((message[key] for key in ("content", "parts", "value") if key in message), None)
    if isinstance(content, list):
        texts = [part.get("text") if isinstance(part, Mapping) else part for part in content]
        content = "\n".join(map(str, texts)) if None not in texts else None
    return _Turn(role, None if content is None or message.get("tool_calls") else as_text(content))
