"""Parses YAML 1.2, in which `18:00` and `no` are text, and `1e-3` is a number."""

from __future__ import annotations

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from .documents import fault

_MAX_VALUES = 10_000
_TOO_MANY = f"may hold {_MAX_VALUES:,} values at most, with aliases expanded"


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


def _located(text: str, error: MarkedYAMLError) -> ValueError:
    mark = error.problem_mark
    # A no-break space after a colon hides its key, and the parser fails a line later.
    before, hidden_key, _ = text[: mark.index].partition(":\N{NO-BREAK SPACE}")
    line = 1 + (before.count("\n") if hidden_key else mark.line)
    if text.startswith("\t", mark.index):
        return fault(text, line, "indent with spaces, not tabs")
    return fault(text, line, ", ".join(filter(None, [error.context, error.problem])))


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
            raise fault(text, line, "a key should be a name")
        if key.value in names:
            raise fault(text, line, f"{key.value!r} is given twice")
        if "\N{NO-BREAK SPACE}" in key.value:  # It would pass for indentation, and move the key.
            raise fault(text, line, f"{key.value!r} is not a name")
        names.add(key.value)
