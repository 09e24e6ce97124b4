"""Expands `${NAME}` and `~` in a stopper's or an observer's options."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import ConfigurationError

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}", re.ASCII)


def expand_variables(options: Any, place: str) -> Any:
    """Only plain texts, tables and lists are looked into. `$${NAME}` gives `${NAME}` itself."""

    def look_up(variable: re.Match[str]) -> str:
        is_escaped, name = variable.groups()
        if is_escaped:
            return variable[0][1:]
        # A secret that was read from a file tends to end in a line break.
        if not (value := os.environ.get(name, "").strip()):
            raise ConfigurationError(f"{place}: the environment variable {name} is not set")
        return value

    if not _mentions_one(options, depth=8):  # So that a caller's own list is passed on as it is.
        return options
    if isinstance(options, Mapping):
        return {key: expand_variables(value, f"{place}.{key}") for key, value in options.items()}
    if isinstance(options, str):
        return _VARIABLE.sub(look_up, options)
    return [expand_variables(item, place) for item in options]


def _mentions_one(value: object, depth: int) -> bool:
    if isinstance(value, str):
        return "${" in value
    if isinstance(value, Mapping):
        value = list(value.values())
    items = value if isinstance(value, list | tuple) and depth else ()
    return any(_mentions_one(each, depth - 1) for each in items)


def home_expanded(path: Path, place: str) -> Path:
    try:
        return path.expanduser()
    except (RuntimeError, ValueError):  # There is no such user, or there could be none.
        raise ConfigurationError(f"{place}: the ~ in a path names no home folder") from None
