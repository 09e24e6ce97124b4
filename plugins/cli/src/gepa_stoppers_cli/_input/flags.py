"""Reads `--stop NAME=VALUE` and `--set KEY=VALUE`. A value is TOML, but text needs no quotes."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gepa_stoppers import ConfigurationError, EvolutionConfig

from .paths import PATHS, TOP_KEYS


def parse_stops(flags: Iterable[str]) -> dict[str, object]:
    """A policy, in which a name alone means true."""
    policy: dict[str, object] = {}
    for flag in flags:
        name, equals, value = (part.strip() for part in flag.partition("="))
        if not name or (equals and not value):
            raise ConfigurationError("--stop: give NAME=VALUE, such as max_evaluations=500")
        if name in policy:
            raise ConfigurationError(f"--stop: {name} is given twice")
        policy[name] = _value(f"--stop {name}", value) if equals else True
    return policy


def apply_sets(flags: Iterable[str], settings: dict[str, Any]) -> None:
    """Each as if it were in the run file, except that a path is relative to the working folder."""
    for flag in flags:
        key, equals, text = (part.strip() for part in flag.partition("="))
        *tables, name = names = key.split(".")
        if not (equals and all(names)):
            raise ConfigurationError("--set: give KEY=VALUE, such as max_iterations=200")
        if key in EvolutionConfig.model_fields and key not in TOP_KEYS:
            tables = ["evolution"]
        value = None if text == "null" else _value(f"--set {key}", text)
        if key in PATHS and text and value is not None:
            path = value if isinstance(value, str) else text
            value = path if path.startswith("~") else str(Path(path).absolute())
        _table(settings, tables, key)[name] = value


def _table(settings: dict[str, Any], names: list[str], key: str) -> dict[str, Any]:
    for name in names:
        inner = settings.get(name)
        if name == "task" and isinstance(inner, str):
            inner = {"use": inner}
        if not isinstance(inner, dict | bool | None):
            raise ConfigurationError(f"--set {key}: {name} is not a table, so set the whole of it")
        # A copy, since YAML may use one table in two places.
        settings[name] = settings = dict(inner) if isinstance(inner, dict) else {}
    return settings


def _value(flag: str, text: str) -> object:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        if text.startswith(("{", "[")):
            raise ConfigurationError(
                f"{flag}: is not a TOML table or array, such as "
                """'file={path = "stop", remove_on_stop = true}'"""
            ) from None
        return float(text) if re.fullmatch(r"-?\.\d+", text) else text
