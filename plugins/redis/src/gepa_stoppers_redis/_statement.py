"""What Redis holds of a budget, as plain values for `budget show`."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ._scripts import METERS, key_of, script
from ._server import Server

Json = dict[str, Any]


class _Use(NamedTuple):
    """Of the runs that have one set of labels, by meter."""

    spent: dict[str, float]
    estimated: dict[str, float]
    reserved: dict[str, float]


_Row = tuple[dict[str, str], _Use]


def budget_names(server: Server) -> list[str]:
    keys = server.scan(key_of("*", "*"))
    found = (re.fullmatch(key_of("(?:budget|limit)", "(.+)"), key, re.DOTALL) for key in keys)
    return sorted({match[1] for match in found if match})


def statement(server: Server, name: str) -> Json | None:
    """None if there is no such budget."""
    reply = server.send_once(*script("show", name))
    stored, totals, details, last = (dict(zip(a[::2], a[1::2], strict=True)) for a in reply)
    if not (stored or totals):
        return None
    present = totals | details
    period = stored.get("period")
    # If nothing looked at the budget for a whole period, the one on record is an earlier one.
    is_last = period and float(last.get("end", 0)) == float(present["start"])
    return {
        "name": name,
        "limit": {meter: _number(meter, stored[meter]) for meter in METERS if meter in stored},
        "period": period,
        "this_period": _use(present, json.loads(present.get("holders", "{}")) or {}),
        "last_period": _use(last, {}) if is_last else None,
    }


def _use(fields: dict[str, str], holders: Json) -> Json:
    uses: defaultdict[str, _Use] = defaultdict(lambda: _Use(_zeros(), _zeros(), _zeros()))
    for field, value in fields.items():
        meter, _, labels = field.removeprefix("estimated ").partition(" ")
        if meter in METERS and labels:
            use = uses[labels]
            (use.estimated if field.startswith("estimated ") else use.spent)[meter] = float(value)
    for holder in holders.values():
        for meter, value in holder["reserved"].items():
            uses[holder["labels"]].reserved[meter] += float(value)
    totals = {meter: float(fields.get(meter, 0)) for meter in METERS}
    for meter, total in totals.items():  # Older releases give no labels.
        labelled = sum(use.spent[meter] + use.reserved[meter] for use in uses.values())
        if total - labelled > total * 1e-9:
            uses["{}"].spent[meter] += total - labelled
    rows = [(json.loads(labels), use) for labels, use in uses.items()]
    names = sorted({name for labels, _ in rows for name in labels})
    return {
        **{bound: _moment(fields.get(bound)) for bound in ("start", "end")},
        **_sums(rows),
        "labels": {name: _grouped(rows, name) for name in names},
    }


def _grouped(rows: list[_Row], name: str) -> list[Json]:
    """Each label's values add up to the whole. Runs without that label are under None."""
    groups: defaultdict[str | None, list[_Row]] = defaultdict(list)
    for row in rows:
        groups[row[0].get(name)].append(row)
    sums = [{"value": value, **_sums(groups[value])} for value in sorted(groups, key=str)]
    return sorted(sums, key=lambda each: [-each["spent"][meter] for meter in reversed(METERS)])


def _sums(rows: list[_Row]) -> Json:
    sums: Json = {"spent": {}, "reported": {}, "estimated": {}, "reserved": {}}
    for meter in METERS:
        spent = sum(use.spent[meter] for _, use in rows)
        estimated = sum(min(use.estimated[meter], use.spent[meter]) for _, use in rows)
        reserved = sum(use.reserved[meter] for _, use in rows)
        for part, value in zip(sums, (spent, spent - estimated, estimated, reserved), strict=True):
            sums[part][meter] = _number(meter, value)
    return sums


def _zeros() -> dict[str, float]:
    return dict.fromkeys(METERS, 0.0)


def _number(meter: str, value: str | float) -> float:
    return round(float(value), 12) if meter == "cost" else round(float(value))


def _moment(seconds: str | None) -> str | None:
    return seconds and datetime.fromtimestamp(float(seconds), UTC).isoformat()
