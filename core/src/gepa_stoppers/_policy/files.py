"""Reads a policy from a TOML or JSON file, with the tables that it has for plugins.

An entry point in `gepa_stoppers.settings` has such a table's name, and makes an object of it.
"""

from __future__ import annotations

import contextlib
import json
import os
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from .._errors import ConfigurationError
from .builder import FilePolicy, build_policy
from .discovery import entry_points, load_entry_point
from .options import signature_of
from .variables import expand_variables

MAX_BYTES = 1 << 20
_GROUP = "settings"


def load_policy(path: str | os.PathLike[str], *, plugins: Iterable[object] = ()) -> dict[str, Any]:
    """The validated policy in a file: its `stop` table if it has one, or else all of it.

    Paths in the policy are relative to the file. Plugins' tables in the file go with the policy.
    """
    path = Path(path)
    document = read_document(path)
    tables = document if isinstance(document, dict) else {"stop": document}
    table = tables.get("stop", {key: tables[key] for key in tables if key not in table_names()})
    policy = FilePolicy(table if isinstance(table, dict) else {"any": table})
    policy.base_dir = path.absolute().parent
    try:
        policy.settings = build_settings(tables)
        build_policy(policy, plugins=plugins)
    except ConfigurationError as error:
        raise ConfigurationError(f"{path}: {error}") from error.__cause__
    return policy


def read_document(path: Path) -> object:
    parsers: dict[str, Callable[[str], object]] = {
        ".toml": tomllib.loads,
        ".json": lambda text: json.loads(text, object_pairs_hook=_without_repeats),
    }
    if path.suffix.lower() not in parsers:
        raise ConfigurationError(f"{path}: a policy file's name ends in .toml or .json")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError("a policy file may be 1 MiB at most")
        return parsers[path.suffix.lower()](content.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigurationError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigurationError(f"{path}: is nested too deeply") from None
    except ValueError as error:
        raise ConfigurationError(f"{path}: {error}") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given twice")
    return dict(pairs)


def table_names() -> list[str]:
    return list(entry_points(_GROUP))


def build_settings(document: Mapping[str, object]) -> dict[str, object]:
    """Validate each plugin's table in a document. Its other keys are passed over."""
    settings = {}
    for name in document.keys() & table_names():
        if isinstance(table := document[name], bool):  # As a run file may have it.
            continue
        if not isinstance(table, Mapping):
            raise ConfigurationError(f"{name} should be a table of options")
        factory = load_entry_point(_GROUP, name)
        settings[name] = factory(
            **signature_of(factory).check(name, (), expand_variables(table, name))
        )
    return settings


def ways_to_count_calls() -> str:
    """The end of a sentence, from the `counts_calls` of installed plugins that have settings."""
    ways = []
    for name in table_names():
        with contextlib.suppress(ConfigurationError, AttributeError):
            ways.append(load_entry_point(_GROUP, name).counts_calls)
    return f", or have the calls counted for you: {' or '.join(ways)}" if ways else ""
