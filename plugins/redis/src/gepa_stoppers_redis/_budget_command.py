"""What `budget set`, `show` and `reset` do."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping

from gepa_stoppers import ConfigurationError
from gepa_stoppers_cli.commands import print_rows

from ._scripts import METERS, script
from ._server import Server
from ._statement import Json, budget_names, statement
from ._wording import in_this, with_unit

_PERIODS = ("day", "week", "month")
_NONE = "none"
_PARTS = ("reported", "estimated", "reserved")


def set_limit(name: str, given: Mapping[str, str | None], url: str | None) -> int:
    changes = {field: _checked(field, value) for field, value in given.items() if value is not None}
    if not name:
        raise ConfigurationError("give the budget a name")
    server = Server(url)
    before = statement(server, name) or {"limit": {}}
    if not (changes and any((before["limit"] | changes).get(meter) for meter in METERS)):
        raise ConfigurationError("a budget needs a limit: give --cost, --tokens or --evaluations")
    server.send_once(*script("set", name, changes=changes))
    print_rows(_summary([_existing(server, name)]))
    return 0


def show(name: str | None, as_json: bool, url: str | None) -> int:
    server = Server(url)
    if name is None:
        found = [each for name in budget_names(server) if (each := statement(server, name))]
    else:
        found = [_existing(server, name)]
    if as_json:
        print(json.dumps(found if name is None else found[0], indent=2))
    elif not found:
        print_rows([["No budget is stored. Make one with `gepa-stoppers budget set`."]])
    else:
        print_rows(_summary(found))
        if name is not None:
            print_rows(_by_label(found[0]))
    return 0


def reset(name: str, url: str | None) -> int:
    server = Server(url)
    before = _existing(server, name)
    server.send_once(*script("reset", name))
    spent = _amounts(before["this_period"]["spent"], before)
    print_rows(
        [[f"{name} counts from zero again. It had spent {spent}{in_this(before['period'])}."]]
    )
    return 0


def _checked(field: str, text: str) -> str | bool:
    """False removes it."""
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


def _existing(server: Server, name: str) -> Json:
    if (found := statement(server, name)) is None:
        known = ", ".join(budget_names(server)) or "none"
        raise ConfigurationError(f"{server.label} has no budget {name!r}. It has: {known}.")
    return found


def _summary(budgets: list[Json]) -> Iterator[list[str]]:
    yield ["Budget", "Limit", *map(str.title, _PARTS), "Used", "Starts again"]
    for budget in budgets:
        limit, use = budget["limit"], budget["this_period"]
        per = f" a {budget['period']}" if budget["period"] else ""
        share = max((use["spent"][meter] / most for meter, most in limit.items()), default=None)
        yield [
            budget["name"],
            _amounts(limit, budget) + per if limit else "each run's own",
            *(_amounts(use[part], budget) for part in _PARTS),
            "" if share is None else f"{math.floor(share * 100 + 1e-6)}%",
            f"{use['end'][:10]} UTC" if use["end"] else "never",
        ]


def _by_label(budget: Json) -> Iterator[list[str]]:
    now, last = budget["this_period"], budget["last_period"] or {"labels": {}}
    past = [f"Spent in the previous {budget['period']}"] if budget["period"] else []
    for name in sorted({*now["labels"], *last["labels"]}):
        rows, old = ({r["value"]: r for r in use["labels"].get(name, [])} for use in (now, last))
        yield []
        yield [f"By {name}", *map(str.title, _PARTS), *past]
        for value in rows | old:
            parts = [*((rows, part) for part in _PARTS), *[(old, "spent")] * len(past)]
            cells = (_amounts(use.get(value, {}).get(part, {}), budget) for use, part in parts)
            yield [f"  {'(no label)' if value is None else value}", *cells]


def _amounts(values: Mapping[str, float], budget: Json) -> str:
    """Of the meters that the budget limits or, with no stored limit, that its runs count."""
    limit, spent = budget["limit"], budget["this_period"]["spent"]
    scales = limit or {meter: total for meter, total in spent.items() if total} or {"cost": 1}
    return ", ".join(
        with_unit(meter, values.get(meter, 0), scale) for meter, scale in scales.items()
    )
