"""Reads a run file, and checks its keys."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from os.path import expanduser
from pathlib import Path
from typing import Any

from gepa_stoppers import ConfigurationError, EvolutionConfig, entry_points, list_plugins

from .._formatting import suggest
from .documents import read_document, reading
from .flags import apply_sets
from .paths import PATHS, RENAMED, TOP_KEYS, where_it_belongs

JOURNAL = "journal.jsonl"


def enter_run_file(path: Path, set_flags: Sequence[str] = ()) -> dict[str, Any]:
    """Its settings, with absolute paths. The user's own paths and imports now start beside it."""
    settings, folder = read_run_file(path, set_flags), path.absolute().parent
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    paths = {key: folder / expanduser(settings[key]) for key in PATHS if key in settings}
    return settings | paths


def enter_recorded(run: Path) -> dict[str, Any]:
    """Settings with a run_dir, from either that folder or its run file."""
    settings = enter_run_file(run) if run.is_file() else {"run_dir": run}
    if "run_dir" not in settings:
        raise ConfigurationError(f"{run} has no run_dir, so no run of it is recorded")
    return settings


def holds_a_run(folder: Path) -> bool:
    return any(folder.glob(JOURNAL))


def read_run_file(path: Path, set_flags: Sequence[str] = ()) -> dict[str, Any]:
    with reading(path):
        if path.is_dir():
            nearby = filter(Path.is_file, (path / "run.toml", path.parent / "run.toml"))
            example = next((f", such as {file}" for file in nearby), "")
            raise ValueError(f"is a folder. Give a run file{example}")
        document = read_document(path, "run")
        if not (isinstance(document, dict) and document):
            raise ValueError("holds no settings. A run file needs at least trainset and task.")
        settings = _checked(document)
    apply_sets(set_flags, settings)
    try:
        settings = _checked(settings)
    except ValueError as error:
        raise ConfigurationError(f"--set: {error}") from None
    for key in ("trainset", "task"):
        if key not in settings:
            raise ConfigurationError(f"{path}: {key} is required, at the top of the file")
    return settings


def _checked(document: dict[Any, Any]) -> dict[str, Any]:
    # In YAML, a section whose lines are all commented out is null.
    settings = {key: value for key, value in document.items() if value is not None}
    for key, value in settings.items():
        if key not in TOP_KEYS and key not in entry_points("settings"):
            raise ValueError(where_it_belongs(key) or _unknown(key))
        if key in PATHS and not (isinstance(value, str) and value.strip() and value.isprintable()):
            raise ValueError(f"{key} should be a path, with / between its folders")
    columns = settings.get("columns", ["any"])
    if not (isinstance(columns, list) and columns and all(isinstance(n, str) for n in columns)):
        raise ValueError('columns should be a list of names, as in ["input", "expected"]')
    evolution = settings.get("evolution", {})
    if not (isinstance(evolution, dict) and all(isinstance(name, str) for name in evolution)):
        raise ValueError("evolution should be a table of settings")
    for name in evolution:
        if name in RENAMED:
            raise ValueError(f"evolution.{name}: in a run file this is {RENAMED[name]}, at the top")
        if name in TOP_KEYS:
            raise ValueError(f"evolution: {where_it_belongs(name)}")
    return settings


def _unknown(key: object) -> str:
    if any((plugin.kind, plugin.name) == ("stopper", key) for plugin in list_plugins()):
        return f"{key} is a stopper. Name it under stop, or with --stop."
    near = get_close_matches(str(key), EvolutionConfig.model_fields, n=1, cutoff=0.8)
    return f"unknown key {key!r}. {suggest(key, [*TOP_KEYS, *near])}"
