"""Reads `--stop NAME=VALUE`."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable

from gepa_stoppers import ConfigurationError


def parse_stops(flags: Iterable[str]) -> dict[str, object]:
    """A policy. Each value is TOML, in which text needs no quotes, and a name alone means true."""
    policy: dict[str, object] = {}
    for flag in flags:
        name, equals, value = (part.strip() for part in flag.partition("="))
        if not name or (equals and not value):
            raise ConfigurationError("--stop: give NAME=VALUE, such as max_evaluations=500")
        if name in policy:
            raise ConfigurationError(f"--stop: {name} is given twice")
        policy[name] = _value(name, value) if equals else True
    return policy


def _value(name: str, text: str) -> object:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        if text.startswith(("{", "[")):
            raise ConfigurationError(
                f"--stop {name}: is not a TOML table or array, such as "
                """'file={path = "stop", remove_on_stop = true}'"""
            ) from None
        return float(text) if re.fullmatch(r"-?\.\d+", text) else text
