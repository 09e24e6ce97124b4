"""The tables that a policy file or a house file may have for plugins, beside `stop`.

An entry point in `gepa_stoppers.settings` has the table's name, and makes an object of its options.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from .._errors import ConfigurationError
from .discovery import entry_points, load_entry_point
from .options import signature_of
from .variables import expand_variables

_GROUP = "settings"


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
