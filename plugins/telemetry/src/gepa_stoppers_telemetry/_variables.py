"""Reads `${NAME}` as a policy does, for an observer that is made in Python."""

from __future__ import annotations

import os
import re

from gepa_stoppers import ConfigurationError

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")


def expand_variables(text: str, place: str) -> str:
    def look_up(variable: re.Match[str]) -> str:
        is_escaped, name = variable.groups()
        if is_escaped:
            return variable[0][1:]
        if not (value := os.environ.get(name, "").strip()):
            raise ConfigurationError(f"{place}: the environment variable {name} is not set")
        return value

    return _VARIABLE.sub(look_up, text)
