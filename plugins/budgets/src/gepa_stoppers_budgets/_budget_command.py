"""What `budget set`, `show` and `reset` do."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import get_args

from gepa_stoppers import ConfigurationError
from gepa_stoppers_cli.commands import note, print_rows

from ._statement import Json, statements
from ._store import Store, local_url, open_store
from ._stored_budget import METERS, Period, StoredBudget, stored_budgets
from ._wording import in_this, with_unit

_PERIODS = get_args(Period)
_NONE = "none"
_KINDS = ("reported", "estimated", "reserved")


def set_limit(name: str, given: Mapping[str, str | None], url: str | None, local: bool) -> int:
    changes = {field: _checked(field, value) for field, value in given.items() if value is not None}
    if not name:
        raise ConfigurationError("give the budget a name")
    store = _chosen_store(url, local)
    unknown: Json = {"limit": {}, "period": None}
    before = next(iter(statements(_named(store, name))), unknown)
    if not (changes and any((before["limit"] | changes).get(meter) for meter in METERS)):
        raise ConfigurationError("a budget needs a limit: give --cost, --tokens or --evaluations")
    if before["period"] and not before["limit"]:  # Its runs gave it, and it is to stay.
        changes.setdefault("period", before["period"])
    StoredBudget(store, name).store_limit(changes)
    print_rows(_summary(statements(_named(store, name))))
    return 0


def show(name: str | None, as_json: bool, url: str | None, local: bool) -> int:
    store = _chosen_store(url, local)
    found = statements(stored_budgets(store) if name is None else _existing(store, name))
    if as_json:
        print(json.dumps(found if name is None else found[0], indent=2))
    elif not found:
        print_rows([["No budget is stored. Make one with `gepa-stoppers budget set`."]])
    elif name is None:
        print_rows(_summary(found))
    else:
        print_rows([*_summary(found), *(row for budget in found for row in _by_part(budget))])
        print_rows(_by_label(found[0]))
    return 0


def reset(name: str, only: str | None, url: str | None, local: bool) -> int:
    chosen = _existing(_chosen_store(url, local), name)
    if only is not None:
        chosen = [stored for stored in chosen if stored.part and "=".join(stored.part) == only]
        if not chosen:
            raise ConfigurationError(
                f"--only is the LABEL=VALUE of a part of {name!r}, not {only!r}"
            )
    before = statements(chosen)
    for stored in chosen:
        stored.apply("reset")
    for budget in before:
        what = f"{name} for {only or 'each ' + budget['per']}" if budget["per"] else name
        spent = _amounts(budget["this_period"]["spent"], budget) + in_this(budget["period"])
        print_rows([[f"{what} counts from zero again. It had spent {spent}."]])
    return 0


def _chosen_store(url: str | None, local: bool) -> Store:
    if local and url is not None:
        raise ConfigurationError("give --url or --local, not both")
    if url is None and not local and (url := os.environ.get("REDIS_URL") or None):
        note("$REDIS_URL is set. For this machine's own budgets, give --local.")
    store = open_store(local_url() if url is None else url)
    note(f"Using {store.label}.")
    return store


def _checked(field: str, text: str) -> str | bool:
    """The value to store, or False to remove the field."""
    if text.lower() == _NONE:
        return False
    if field == "period":
        if text not in _PERIODS:
            raise ConfigurationError(f"--period is {', '.join(_PERIODS)} or {_NONE}, not {text!r}")
        return text
    try:
        value = float(text.removeprefix("$") if field == "cost" else text)
    except ValueError:
        value = math.nan
    if not (0 < value < 1e15 and (field == "cost" or value.is_integer())):
        kind = "a number" if field == "cost" else "a whole number"
        raise ConfigurationError(f"--{field} is {kind} above 0, or {_NONE}, not {text!r}")
    return f"{value:.15g}"


def _named(store: Store, name: str) -> list[StoredBudget]:
    return [stored for stored in stored_budgets(store) if stored.name == name]


def _existing(store: Store, name: str) -> list[StoredBudget]:
    if not (found := _named(store, name)):
        known = ", ".join(sorted({stored.name for stored in stored_budgets(store)})) or "none"
        raise ConfigurationError(f"{store.label} has no budget {name!r}. It has: {known}.")
    return found


def _summary(budgets: list[Json]) -> Iterator[list[str]]:
    yield _heading("Budget")
    for budget in budgets:
        yield _standing(budget["name"], budget)


def _by_part(budget: Json) -> Iterator[list[str]]:
    if budget["per"]:
        past = _past_heading(budget)
        yield []
        yield [*_heading(f"By {budget['per']}"), *past]
        for part in budget["parts"]:
            spent = _amounts((part["last_period"] or {}).get("spent", {}), part)
            yield [*_standing(f"  {part['value']}", part), *[spent] * len(past)]


def _heading(title: str) -> list[str]:
    return [title, "Limit", *map(str.title, _KINDS), "Used", "Starts again"]


def _past_heading(budget: Json) -> list[str]:
    return [f"Spent in the previous {budget['period']}"] if budget["period"] else []


def _standing(title: str, budget: Json) -> list[str]:
    """Of a budget, or of one of its parts. The sum of the parts is no share of any limit."""
    limit, use, period = _limit(budget), budget["this_period"], budget["period"]
    terms = _amounts(limit, budget) if limit else "each run's own"
    if limit and period:
        terms += " an hour" if period == "hour" else f" a {period}"
    share = max((use["spent"][meter] / most for meter, most in limit.items()), default=None)
    end_format = "%Y-%m-%d %H:%M UTC" if period == "hour" else "%Y-%m-%d UTC"
    end = datetime.fromisoformat(use["end"]).strftime(end_format) if use["end"] else "never"
    if budget.get("per"):  # Its parts may differ in period.
        terms, share, end = f"{terms} for each {budget['per']}", None, end if period else ""
    return [
        title,
        terms,
        *(_amounts(use[kind], budget) for kind in _KINDS),
        "" if share is None else f"{math.floor(share * 100 + 1e-6)}%",
        end,
    ]


def _limit(budget: Json) -> dict[str, float]:
    """One run's lower limit says nothing of a team's budget, but it is the limit of a part."""
    stored, own = budget["limit"], budget["run_limit"]
    if stored and "value" not in budget:
        return dict(stored)
    lowest = {name: min(stored.get(name, math.inf), own.get(name, math.inf)) for name in METERS}
    return {meter: most for meter, most in lowest.items() if most < math.inf}


def _by_label(budget: Json) -> Iterator[list[str]]:
    now, last = budget["this_period"], budget["last_period"] or {"labels": {}}
    past = _past_heading(budget)
    for name in sorted({*now["labels"], *last["labels"]} - {budget["per"]}):
        rows, old = ({r["value"]: r for r in use["labels"].get(name, [])} for use in (now, last))
        yield []
        yield [f"By {name}", *map(str.title, _KINDS), *past]
        for value in rows | old:
            kinds = [*((rows, kind) for kind in _KINDS), *[(old, "spent")] * len(past)]
            cells = (_amounts(use.get(value, {}).get(kind, {}), budget) for use, kind in kinds)
            yield [f"  {'(no label)' if value is None else value}", *cells]


def _amounts(values: Mapping[str, float], budget: Json) -> str:
    """Of the meters that the budget limits or, with no limit known, that its runs count."""
    limit, spent = _limit(budget), budget["this_period"]["spent"]
    scales = limit or {meter: total for meter, total in spent.items() if total} or {"cost": 1}
    return ", ".join(
        with_unit(meter, values.get(meter, 0), scale) for meter, scale in scales.items()
    )
