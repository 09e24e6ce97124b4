"""Reads TOML, JSON and YAML, with errors that name the place and the cause."""

from __future__ import annotations

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from gepa_stoppers import ConfigurationError

_MAX_BYTES = 1 << 20

# Advice for what a parser's own message does not make plain. It is chosen by that message,
_HINTS_BY_PROBLEM = {
    "escape|Invalid hex value": "Write a backslash as \\\\, or a path with / in place of \\.",
    "Invalid control character": "Close the text's quotes, or write \\n or \\t inside them.",
    "given twice": "",
}
# or else by the text that it refused.
_HINTS_BY_TEXT = {
    r"^\s*```": "Remove the Markdown code fence.",
    r"^\s*(//|/\*)": "This format has no // or /* comments.",
    "\N{NO-BREAK SPACE}": "The line has a no-break space. Type a plain one.",
    r"(^|[=:,{\[])\s*[\u2018\u201c]": "The line has curly quotes. Type straight ones.",
}
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')

_MAX_VALUES = 10_000
_TOO_MANY = f"may hold {_MAX_VALUES:,} values at most, with aliases expanded"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever is wrong with the file becomes a ConfigurationError that names it."""
    try:
        yield
    except OSError as error:
        raise ConfigurationError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigurationError(f"{path}: is nested too deeply") from None
    except ValueError as error:
        raise ConfigurationError(f"{path}: {error}") from None


def read_document(path: Path, kind: str) -> object:
    parsers = {".toml": parse_toml, ".yaml": parse_yaml, ".yml": parse_yaml, ".json": parse_json}
    if path.suffix.lower() not in parsers:
        raise ValueError(f"a {kind} file's name ends in .toml, .yaml or .json")
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"a {kind} file may be 1 MiB at most")
    return parsers[path.suffix.lower()](path.read_text(encoding="utf-8-sig"))


def _line_error(text: str, line: int, problem: str, column: int | None = None) -> ValueError:
    """The line itself is never quoted, as it may hold a secret."""
    content = "".join(text.split("\n", line)[line - 1 : line])
    # With no column, the cause may be anywhere on the line but inside a quoted text.
    refused = content[column - 1 : column + 2] if column else _QUOTED.sub('""', content[:1000])
    hints = [hint for sign, hint in _HINTS_BY_PROBLEM.items() if re.search(sign, problem)]
    hints += [hint for sign, hint in _HINTS_BY_TEXT.items() if re.search(sign, refused)]
    if column and content[: column - 1].rstrip(" ").endswith('"') and re.match(r"\w", refused):
        hints.append('Write a quote inside a text as \\".')
    return ValueError(f"line {line}: {problem}. {hints[0] if hints else ''}".rstrip())


def parse_toml(text: str) -> object:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        problem, _, place = str(error).partition(" (at ")
        numbers = [int(number) for number in re.findall(r"\d+", place)]
        line, column = numbers or (text.count("\n") + 1, len(text) + 1)  # At its very end.
        if problem.startswith("Cannot overwrite"):
            problem = "this key is given twice"
        raise _line_error(text, line, problem, column) from None


def parse_json(text: str) -> object:
    values = parse_json_values(text)
    if len(values) > 1:
        raise ValueError(f"holds {len(values)} JSON values, not one")
    return values[0] if values else None


def parse_json_values(text: str) -> list[Any]:
    """The values that follow one another in the text, as in JSON Lines."""
    decoder, visible = json.JSONDecoder(object_pairs_hook=_without_repeats), re.compile(r"\S")
    values, end = [], 0
    while start := visible.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            around = text[: error.pos].rstrip()[-1:] + text[error.pos : error.pos + 1]
            problem = "a comma follows the last item" if around in (",]", ",}") else error.msg
            problem = problem.removesuffix(" at")
            raise _line_error(text, error.lineno, problem, error.colno) from None
        except ValueError as error:
            line = text.count("\n", 0, start.start()) + 1
            raise ValueError(f"in the value that starts on line {line}, {error}") from None
        values.append(value)
    return values


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(mapping := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{key!r} is given twice")
    return mapping


class _BoundedComposer(Composer):
    """Gives up early, since this parser would take many seconds over a large file."""

    _values = 0

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False  # YAML allows it: an alias means the latest.

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES:
            raise ValueError(_TOO_MANY)
        return super().compose_node(parent, index)


def parse_yaml(text: str) -> object:
    """As YAML 1.2, in which `18:00` and `no` are text, and `1e-3` is a number."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _BoundedComposer
    try:
        if (root := yaml.compose(text)) is None:
            return None
        _check_expanded(text, root)
        return _construct(yaml, root)
    except MarkedYAMLError as error:
        raise _located(text, error) from None
    except YAMLError as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    except (AssertionError, KeyError):  # These are how ruamel.yaml refuses an unknown version.
        raise ValueError("its %YAML line should give the version 1.1 or 1.2") from None


def _located(text: str, error: MarkedYAMLError) -> ValueError:
    mark = error.problem_mark
    # A no-break space after a colon hides its key, and the parser fails a line later.
    before, hidden_key, _ = text[: mark.index].partition(":\N{NO-BREAK SPACE}")
    line = 1 + (before.count("\n") if hidden_key else mark.line)
    if text.startswith("\t", mark.index):
        return _line_error(text, line, "indent with spaces, not tabs")
    return _line_error(text, line, ", ".join(filter(None, [error.context, error.problem])))


def _construct(yaml: YAML, root: Node) -> object:
    try:
        return yaml.constructor.construct_document(root)
    except (LookupError, TypeError, ValueError):
        raise ValueError("has an impossible date, or a value unlike its !!tag") from None


def _check_expanded(text: str, root: Node) -> None:
    """Follows every alias, but only so far: a few lines of them can stand for billions."""
    pending, seen = [root], 1
    while pending:
        node = pending.pop()
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            children = [part for pair in node.value for part in pair]
            _check_keys(text, children[::2])
        pending += children
        if (seen := seen + len(children)) > _MAX_VALUES:
            raise ValueError(_TOO_MANY)


def _check_keys(text: str, keys: list[Node]) -> None:
    names = set()
    for key in keys:
        line = key.start_mark.line + 1
        if not isinstance(key, ScalarNode):
            raise _line_error(text, line, "a key should be a name")
        if key.value in names:
            raise _line_error(text, line, f"{key.value!r} is given twice")
        if "\N{NO-BREAK SPACE}" in key.value:  # It would pass for indentation, and move the key.
            raise _line_error(text, line, f"{key.value!r} is not a name")
        names.add(key.value)
