"""Reads a policy from a TOML or JSON file."""

from __future__ import annotations

import json
import os
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .._errors import ConfigurationError
from .builder import FilePolicy, build_policy
from .settings import build_settings, table_names

MAX_BYTES = 1 << 20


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
