"""`schema`: builds a JSON Schema from the installed plugins."""

from __future__ import annotations

import inspect
import json
from typing import Any

from pydantic import PydanticUserError, create_model

from gepa_stoppers import (
    ConfigurationError,
    EvolutionConfig,
    Plugin,
    entry_points,
    list_plugins,
    load_entry_point,
)

from .._exit import Status
from .._input.paths import PATHS, RENAMED
from .._streams import reserve_stdout
from .._terminal import note
from .list import summary_of

Schema = dict[str, Any]
_PYTHON_ONLY = ("on_iteration", "proposal_validator", "executor")
_SHARE = {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}


def print_schema() -> Status:
    answer = reserve_stdout()
    answer(file_schema())
    return Status.FINISHED


def file_schema() -> Schema:
    """For a run file, a house file, and a policy with or without its `stop` table."""
    named: dict[str, Schema] = {"stopper": {}, "observer": {}}
    for plugin in list_plugins():
        try:
            named[plugin.kind][plugin.name] = _entry(plugin)
        except ConfigurationError as error:
            note(f"Left out: {error}")
    stop, observe = {"$ref": "#/$defs/stop"}, {"$ref": "#/$defs/observe"}
    group = {"anyOf": [stop, {"const": False}]}
    groups, tables = {"any": group, "all": group}, _plugins_tables()
    settings: Schema = {
        **{key: {"type": "string"} for key in PATHS},
        "columns": {"type": "array", "items": {"type": "string"}, "minItems": 1},
        "split": {"anyOf": [_table({"val": _SHARE, "test": _SHARE}), {"const": False}]},
        "task": {
            "type": ["string", "object"],
            "properties": {"use": {"type": "string", "description": "FILE.py:NAME or MODULE:NAME"}},
            "required": ["use"],
        },
        "evolution": _evolution(),
        "stop": stop,
        "observe": observe,
        "strict": {"type": "boolean", "description": "For a house file."},
    }
    # In YAML, a section whose lines are all commented out is null.
    nullable = {key: _or_null(schema) for key, schema in settings.items()}
    beside = {name: _or_null({"$ref": f"#/$defs/table-{name}"}) for name in tables}
    at_the_top = {name: {"$ref": f"#/$defs/stop/properties/{name}"} for name in named["stopper"]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A gepa-stoppers run file or policy",
        "if": {"type": "object", "anyOf": [{"required": [key]} for key in settings]},
        "then": _table(nullable | beside),
        "else": _listing(at_the_top, stop, groups | beside),
        "$defs": {
            "stop": _listing(named["stopper"], stop, groups),
            "observe": _listing(named["observer"], observe, {}),
            **{f"table-{name}": table for name, table in tables.items()},
        },
    }


def _plugins_tables() -> Schema:
    """Such as `meter`, which a run file may also have as true or false."""
    tables = {}
    for name in entry_points("settings"):
        try:
            options = inspect.signature(load_entry_point("settings", name), eval_str=True)
            fields: dict[str, Any] = {
                each.name: (
                    Any if each.annotation is each.empty else each.annotation,
                    ... if each.default is each.empty else each.default,
                )
                for each in options.parameters.values()
            }
            table = create_model(name, **fields).model_json_schema(
                ref_template=f"#/$defs/table-{name}/$defs/{{model}}"
            )
        except (ConfigurationError, NameError, PydanticUserError) as error:
            note(f"The options of {name} are left out: {error}")
            table = {}
        tables[name] = table | {"type": ["object", "boolean"], "additionalProperties": not table}
    return tables


def _listing(entries: Schema, itself: Schema, groups: Schema) -> Schema:
    """A table of entries, a list of such things, or one name. Each keyword checks its own type."""
    return {
        **_table(entries | groups),
        "type": ["object", "array", "string"],
        "items": itself,
        "if": {"type": "string"},
        "then": {"enum": list(entries)},
    }


def _entry(plugin: Plugin) -> Schema:
    """Its options as a table, its first option alone, or true or false."""
    place = f"#/$defs/{'stop' if plugin.kind == 'stopper' else 'observe'}/properties/{plugin.name}"
    # Its own definitions keep their names, since two plugins may use one name for different types.
    table = json.loads(json.dumps(plugin.schema()).replace('"#/$defs/', f'"{place}/then/$defs/'))
    options = plugin.options()
    required = [option.name for option in options if option.required]
    bare: list[Schema] = [{"const": False} if required else {"type": "boolean"}]
    if options and set(required) <= {options[0].name}:
        bare.append(table["properties"][options[0].name])
    return {
        "description": summary_of(plugin.load()),
        "if": {"type": "object"},
        "then": table,
        "else": {"anyOf": bare},
    }


def _evolution() -> Schema:
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in EvolutionConfig.model_fields.items()
        if name not in (*_PYTHON_ONLY, *RENAMED, *PATHS)
    }
    return _table(create_model("Evolution", **fields).model_json_schema()["properties"])


def _table(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _or_null(schema: Schema) -> Schema:
    return {"if": {"type": "null"}, "else": schema}
