"""Turns `stop`, `observe` and the `--stop` flags into a policy and its observers."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from signal import Signals
from typing import Any

from gepa_stoppers import (
    NamedStopper,
    Policy,
    build_observers,
    build_policy,
    build_settings,
    entry_points,
    house_limits,
)
from gepa_stoppers_system import SignalStopper

from .._formatting import suggest
from .._shutdown import SignalHold
from .documents import read_document, reading
from .flags import parse_stops
from .paths import TOP_KEYS


def from_policy_file(
    path: Path | None, stop_flags: Sequence[str], signals: Collection[Signals], progress: bool
) -> tuple[Policy, list[object]]:
    settings = {} if path is None else _read_policy_file(path)
    folder = path.absolute().parent if path else Path.cwd()
    overrides = parse_stops(stop_flags)
    policy = policy_of(settings.get("stop"), folder, overrides, Path.cwd(), ())
    with reading(path) if path else nullcontext():
        policy = replace(policy, settings=build_settings(settings))
    observers = observers_of(settings.get("observe"), folder, (), progress=progress)
    return with_signal_stopper(signals, policy, "command", ()), [SignalHold(signals), *observers]


def policy_of(
    stop: object,
    folder: Path,
    overrides: Mapping[str, object],
    invoked_in: Path,
    plugins: Sequence[object],
) -> Policy:
    kept = build_policy(_without(stop, overrides), plugins=plugins, base_dir=folder)
    added = build_policy(overrides, plugins=plugins, base_dir=invoked_in)
    return Policy("any", (*kept.children, *added.children))


def observers_of(
    observe: object, folder: Path, plugins: Sequence[object], *, progress: bool
) -> list[object]:
    names_progress = _without(observe, ["progress"]) != observe
    return [
        *build_observers("progress" if progress and not names_progress else None),
        *build_observers(observe, plugins=plugins, base_dir=folder),
    ]


def _read_policy_file(path: Path) -> dict[str, Any]:
    """It has `stop` or `observe`, as a run file does, or else all of it is the policy."""
    with reading(path):
        if not (document := read_document(path, "policy")):
            raise ValueError("holds no policy")
        if not isinstance(document, dict):
            return {"stop": document}
        tables = {name: document[name] for name in entry_points("settings") if name in document}
        if document.keys().isdisjoint({"stop", "observe"}):
            return {"stop": _without(document, tables), **tables}
        for key in document.keys() - {*TOP_KEYS, *tables}:
            known = ("stop", "observe", *entry_points("settings"))
            raise ValueError(f"unknown key {key!r}. {suggest(key, known)}")
        return document


def _without(entries: object, names: Container[str]) -> object:
    """A table, list or name of stoppers or observers, less these names at its top level."""
    if isinstance(entries, Mapping):
        return {name: options for name, options in entries.items() if name not in names}
    if isinstance(entries, list):
        items = ((item, _without(item, names)) for item in entries)
        return [rest for item, rest in items if rest or rest == item]
    return None if isinstance(entries, str) and entries in names else entries


def with_signal_stopper(
    signals: Collection[Signals], policy: Policy, kind: str, plugins: Sequence[object]
) -> Policy:
    """The policy, with a stopper for each signal on which neither it nor the house ends the run.

    The shortest grace wins, so a needless stopper would cut short the grace that was asked for.
    """
    leaves = (
        *_sufficient_stoppers(policy),
        *_sufficient_stoppers(house_limits(kind, plugins=plugins)),
    )
    listeners = [leaf.stopper for leaf in leaves if isinstance(leaf.stopper, SignalStopper)]
    handled = {number for stopper in listeners for number in stopper.signals}
    if missing := [each for each in signals if each not in handled]:
        added = NamedStopper("signal", SignalStopper(missing))
        return replace(policy, children=(*policy.children, added))
    return policy


def _sufficient_stoppers(node: Policy | NamedStopper) -> Iterator[NamedStopper]:
    """The stoppers that can end the run alone."""
    if isinstance(node, NamedStopper):
        yield node
    elif node.mode == "any":
        for child in node.children:
            yield from _sufficient_stoppers(child)
