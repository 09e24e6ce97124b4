"""Where a budget is in a store, and how its rules are run there.

The rules are the Lua in `_rules/`, which explains the keys. Redis runs Lua itself, so no run ever
holds a lock across the network, and any other store runs the same text.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote

from gepa_stoppers import ConfigurationError

from ._store import Store

METERS = ("evaluations", "tokens", "cost")
Period = Literal["hour", "day", "week", "month"]
_PREFIX = "gepa-stoppers:"
_STORED = (*METERS, "period")
_BUDGET_KEY = re.compile(
    rf"{_PREFIX}(?:budget|last|limit):(.+?)(?::per:([^:=]+)=([^:=]+))?", re.DOTALL
)
_PRELUDES = {"claim": ("common", "line"), "leave": ("common", "line"), "set": ()}


class Part(NamedTuple):
    """Of a budget that gives each value of a label the whole limit."""

    label: str
    value: str


@dataclass(frozen=True)
class StoredBudget:
    """What the runs that share one limit have spent and reserved. The methods block."""

    store: Store
    name: str
    part: Part | None = None

    def __post_init__(self) -> None:
        if re.search("[\ud800-\udfff]", self.name):  # As Python reads an argument's stray bytes.
            raise ConfigurationError(f"a budget's name should be UTF-8 text, not {self.name!a}")

    @property
    def path(self) -> str:
        """A part is escaped, so that no value of a label can name another budget."""
        if self.part is None:
            return self.name
        label, value = (quote(each, safe="", errors="surrogatepass") for each in self.part)
        return f"{self.name}:per:{label}={value}"

    def __str__(self) -> str:
        whose = f" for {self.part.label} {self.part.value!r}" if self.part else ""
        return f"{self.name!r}{whose}"

    def apply(self, rule: str, run_id: str | None = None, **request: object) -> Any:
        """Run a script of `_rules/`, for a run or for none.

        Some things are read first. A script has to be given its keys, among them other runs'
        leases. It is not given the stored limit's key, as that takes permission to write it.
        """
        keys = [_key(kind, self.path) for kind in ("budget", "details", "last")]
        limit = [(_key("limit", self.name), field) for field in _STORED]
        *values, holders, line = self.store.get([*limit, (keys[1], "holders"), (keys[1], "line")])
        limit_fields = {field: value for field, value in zip(_STORED, values, strict=True) if value}
        leases = [*_decoded(holders), *(f"{place['id']}:line" for place in _decoded(line))]
        if run_id:
            keys.append(_key("share", run_id))
            leases += [run_id, f"{run_id}:line"]
            request["id"] = run_id
        keys += (_key("lease", each) for each in leases)
        return self.store.run(_source(rule), keys, {"stored": limit_fields, **request})

    def store_limit(self, changes: dict[str, str | bool]) -> None:
        """For all parts of the budget. False removes a field."""
        self.store.run(_source("set"), [_key("limit", self.name)], changes)


def stored_budgets(store: Store) -> list[StoredBudget]:
    """By name, each budget before its parts."""
    found = {key.groups("") for key in map(_BUDGET_KEY.fullmatch, store.keys(_PREFIX)) if key}
    return [
        StoredBudget(store, name, Part(_unescaped(label), _unescaped(value)) if label else None)
        for name, label, value in sorted(found)
    ]


def _key(kind: str, name: str) -> str:
    return f"{_PREFIX}{kind}:{name}"


def _unescaped(text: str) -> str:
    return unquote(text, errors="surrogatepass")


def _decoded(text: str | None) -> Any:
    return json.loads(text or "{}")


@cache
def _source(rule: str) -> str:
    """A rule's Lua, without comments and indentation, since it may be sent with every claim."""
    names = (*_PRELUDES.get(rule, ("common",)), rule)
    parts = (files(__package__) / "_rules" / f"{name}.lua" for name in names)
    lines = (line for part in parts for line in part.read_text(encoding="utf-8").splitlines())
    return "\n".join(filter(None, (line.partition("--")[0].strip() for line in lines)))
