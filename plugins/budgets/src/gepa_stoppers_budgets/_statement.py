"""What a store holds of a budget, as plain values for `budget show`."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ._stored_budget import METERS, StoredBudget

Json = dict[str, Any]


class _Use(NamedTuple):
    """Of the runs that have one set of labels, by meter."""

    spent: dict[str, float]
    estimated: dict[str, float]
    reserved: dict[str, float]


_Row = tuple[dict[str, str], _Use]


def statements(budgets: Iterable[StoredBudget]) -> list[Json]:
    """One for each budget, where all parts of a name by one label are one budget."""
    found = []
    for (name, per), group in itertools.groupby(budgets, _name_and_label):
        shown = [(stored, stored.apply("show")) for stored in group]
        budget = {"name": name, "per": per, **_statement(shown)}
        found.append(budget | {"parts": _parts(shown)} if per else budget)
    # A limit that is stored for a name's parts is no budget of its own.
    in_parts = {each["name"] for each in found if each["per"]}
    return [each for each in found if each["per"] or each["name"] not in in_parts or _is_used(each)]


def _name_and_label(stored: StoredBudget) -> tuple[str, str | None]:
    return stored.name, stored.part and stored.part.label


def _parts(shown: list[tuple[StoredBudget, Json]]) -> list[Json]:
    parts = (
        {"value": stored.part.value, **_statement([(stored, reply)])}
        for stored, reply in shown
        if stored.part
    )
    return sorted(filter(_is_used, parts), key=lambda part: _largest_first(part["this_period"]))


def _is_used(budget: Json) -> bool:
    """In this period or the last."""
    periods = filter(None, (budget["this_period"], budget["last_period"]))
    return any(any(use[kind].values()) for use in periods for kind in ("spent", "reserved"))


def _statement(shown: list[tuple[StoredBudget, Json]]) -> Json:
    """The sum of some budgets, each with its reply to show.lua. Terms are given if all agree."""
    period = _agreed(reply["period"] for _, reply in shown)
    bounds = _agreed(reply["bounds"] for _, reply in shown)
    now: list[_Row] = []
    last: list[_Row] = []
    last_bounds = None
    for stored, reply in shown:
        now += _rows(stored, reply["totals"] | reply["details"])
        # If nothing looked at the budget for a whole period, the one on record is an earlier one.
        if bounds and float(reply["last"].get("end", 0)) == bounds[0]:
            last += _rows(stored, reply["last"] | {"holders": "{}"})
            last_bounds = [float(reply["last"]["start"]), bounds[0]]
    return {
        "limit": _limit(shown[0][1]["stored"]),
        "run_limit": _limit(_agreed(reply["run_limit"] for _, reply in shown) or {}),
        "period": period,
        "this_period": _use(now, bounds),
        "last_period": last_bounds and _use(last, last_bounds),
    }


def _agreed(values: Iterable[Any]) -> Any:
    """Budgets that have long been idle have forgotten their terms, and have no say."""
    given = [value for value in values if value]
    return given[0] if given and all(value == given[0] for value in given) else None


def _limit(fields: Json) -> Json:
    return {meter: _number(meter, fields[meter]) for meter in METERS if meter in fields}


def _rows(stored: StoredBudget, fields: dict[str, str]) -> list[_Row]:
    uses: defaultdict[str, _Use] = defaultdict(lambda: _Use(_zeros(), _zeros(), _zeros()))
    for field, value in fields.items():
        meter, _, labels = field.removeprefix("estimated ").partition(" ")
        if meter in METERS and labels:
            use = uses[labels]
            (use.estimated if field.startswith("estimated ") else use.spent)[meter] = float(value)
    for holder in json.loads(fields.get("holders", "{}")).values():
        for meter, value in holder["reserved"].items():
            uses[holder["labels"]].reserved[meter] += float(value)
    totals = {meter: float(fields.get(meter, 0)) for meter in METERS}
    for meter, total in totals.items():  # Older releases give no labels.
        labelled = sum(use.spent[meter] + use.reserved[meter] for use in uses.values())
        if total - labelled > total * 1e-9:
            uses["{}"].spent[meter] += total - labelled
    part = dict([stored.part] if stored.part else [])
    return [(json.loads(labels) | part, use) for labels, use in uses.items()]


def _use(rows: list[_Row], bounds: list[float] | None) -> Json:
    names = sorted({name for labels, _ in rows for name in labels})
    start, end = map(_moment, bounds) if bounds else (None, None)
    return {
        "start": start,
        "end": end,
        **_sums(rows),
        "labels": {name: _grouped(rows, name) for name in names},
    }


def _grouped(rows: list[_Row], name: str) -> list[Json]:
    """Each label's values add up to the whole. Runs without that label are under None."""
    groups: defaultdict[str | None, list[_Row]] = defaultdict(list)
    for row in rows:
        groups[row[0].get(name)].append(row)
    sums = [{"value": value, **_sums(groups[value])} for value in sorted(groups, key=str)]
    return sorted(sums, key=_largest_first)


def _largest_first(use: Json) -> list[float]:
    return [-use["spent"][meter] for meter in reversed(METERS)]


def _sums(rows: list[_Row]) -> Json:
    sums: Json = {"spent": {}, "reported": {}, "estimated": {}, "reserved": {}}
    for meter in METERS:
        spent = sum(use.spent[meter] for _, use in rows)
        estimated = sum(min(use.estimated[meter], use.spent[meter]) for _, use in rows)
        reserved = sum(use.reserved[meter] for _, use in rows)
        for kind, value in zip(sums, (spent, spent - estimated, estimated, reserved), strict=True):
            sums[kind][meter] = _number(meter, value)
    return sums


def _zeros() -> dict[str, float]:
    return dict.fromkeys(METERS, 0.0)


def _number(meter: str, value: str | float) -> float:
    return round(float(value), 12) if meter == "cost" else round(float(value))


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
