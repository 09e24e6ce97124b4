"""`list`, and the descriptions of plugins and policies that `check` and `schema` share."""

from __future__ import annotations

import inspect
import json
from typing import Any

from rich.tree import Tree

from gepa_stoppers import (
    ConfigurationError,
    NamedStopper,
    Plugin,
    Policy,
    StopperError,
    house_limits,
    list_plugins,
)
from gepa_stoppers.testing import make_state

from .._exit import Status
from .._formatting import suggest
from .._streams import reserve_stdout
from .._terminal import columns, literal, say, show


def list_installed(name: str | None, as_json: bool) -> Status:
    answer = reserve_stdout() if as_json else None
    installed = list_plugins()
    entries = [_entry(plugin) for plugin in installed if name in (None, plugin.name)]
    if name is not None and not entries:
        hint = suggest(name, [plugin.name for plugin in installed])
        raise ConfigurationError(f"no stopper or observer named {name!r} is installed. {hint}")
    house = house_limits("evolution") if name is None else Policy("any", ())
    if answer is not None:
        answer([*entries, *map(_house_entry, house.leaves)])
    elif name is None:
        _show_all(entries, house)
    else:
        for entry in entries:
            _show_one(entry)
    return Status.FINISHED


def _entry(plugin: Plugin) -> dict[str, Any]:
    entry = {"kind": plugin.kind, "name": plugin.name, "distribution": plugin.distribution}
    try:
        factory, options = plugin.load(), plugin.options()
    except ConfigurationError as error:
        return {**entry, "summary": "", "options": [], "error": str(error)}
    return {
        **entry,
        "summary": summary_of(factory),
        "options": [{**vars(each), "default": _as_json(each.default)} for each in options],
        "error": None,
    }


def summary_of(factory: object) -> str:
    """The first paragraph of its docstring, on one line."""
    return " ".join(inspect.cleandoc(factory.__doc__ or "").split("\n\n")[0].split())


def _house_entry(leaf: NamedStopper) -> dict[str, Any]:
    entry = {"kind": "house limit", "name": leaf.name, "distribution": None}
    return {**entry, "summary": explain(leaf), "options": [], "error": None}


def _as_json(default: object) -> object:
    try:
        return json.loads(json.dumps(default, allow_nan=False))
    except (TypeError, ValueError):
        return str(default)


def _show_all(entries: list[dict[str, Any]], house: Policy) -> None:
    for kind in ("stopper", "observer"):
        say(f"{kind.title()}s", "bold cyan")
        rows = [
            (each["name"], each["distribution"], each["error"] or _option_names(each))
            for each in entries
            if each["kind"] == kind
        ]
        show(columns(rows))
        say()
    if house.leaves:
        show(draw("House limits, as an evolution gets them", house))
        say()
    say("`gepa-stoppers list NAME` describes one.")


def _option_names(entry: dict[str, Any]) -> str:
    return ", ".join(option["name"] for option in entry["options"])


def _show_one(entry: dict[str, Any]) -> None:
    say("{name}: {kind} from {distribution}".format_map(entry), "bold cyan")
    say(entry["error"] or entry["summary"])
    for option in entry["options"]:
        default = "required" if option["required"] else f"default {json.dumps(option['default'])}"
        say()
        say(f"{' or '.join([option['name'], *option['aliases']])} ({default})", "bold")
        say(f"  {option['description'] or option['type']}")


def draw(title: str, policy: Policy) -> Tree:
    """A policy that has not been set up."""
    tree = Tree(literal(title, "bold"))
    for child in policy.children:
        if isinstance(child, Policy):
            tree.children.append(draw(f"{child.mode} of", child))
        else:
            tree.add(literal(": ".join(filter(None, [child.name, explain(child)]))))
    return tree


def explain(leaf: NamedStopper) -> str:
    try:
        return leaf.explain(make_state())
    except StopperError:  # It may count on its `setup`, which can have effects outside.
        return ""
