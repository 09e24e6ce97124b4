"""Turns a run file and the `--stop` flags into the arguments of `evolve`."""

from __future__ import annotations

import signal
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gepa_stoppers import EvolutionConfig, NamedStopper, Policy, build_observers, build_policy
from gepa_stoppers_system import SignalStopper

from .datasets import check_same_columns, load_dataset
from .places import refuse_misplaced
from .run_file import enter_run_file
from .stops import parse_stops
from .tasks import load_task


@dataclass(frozen=True)
class Job:
    task: Any
    trainset: list[Any]
    valset: list[Any] | None
    config: EvolutionConfig


def load_job(path: Path, stop_flags: Sequence[str]) -> Job:
    """Also moves into the file's folder."""
    overrides, invoked_in, folder = parse_stops(stop_flags), Path.cwd(), path.absolute().parent
    settings = enter_run_file(path)

    trainset, valset = load_dataset(settings["trainset"]), None
    if "valset" in settings:
        valset = load_dataset(settings["valset"])
        check_same_columns(trainset, valset)
    task = load_task(settings["task"])
    config = EvolutionConfig(**settings.get("evolution", {}), run_dir=settings.get("run_dir"))

    plugins, stop, observe = config.plugins, settings.get("stop"), settings.get("observe")
    for place, entries in (("stop", stop), ("--stop", overrides), ("observe", observe)):
        refuse_misplaced(place, entries, plugins)
    kept = build_policy(_without(stop, overrides), plugins=plugins, base_dir=folder)
    added = build_policy(overrides, plugins=plugins, base_dir=invoked_in)
    config.stop_callbacks = _heeding_signals(Policy("any", (*kept.children, *added.children)))

    names_progress = _without(observe, ["progress"]) != observe
    config.observers = [
        *build_observers(None if names_progress else "progress"),
        *build_observers(observe, plugins=plugins, base_dir=folder),
    ]
    return Job(task, trainset, valset, config)


def _without(entries: object, names: Container[str]) -> object:
    """A table, list or name of stoppers or observers, less these names at its top level."""
    if isinstance(entries, Mapping):
        return {name: options for name, options in entries.items() if name not in names}
    if isinstance(entries, list):
        items = ((item, _without(item, names)) for item in entries)
        return [rest for item, rest in items if rest or rest == item]
    return None if isinstance(entries, str) and entries in names else entries


def _heeding_signals(policy: Policy) -> Policy:
    """With a stopper for Ctrl+C and SIGTERM, unless one of its own already ends the run on them."""
    own = [leaf.stopper for leaf in _decisive(policy) if isinstance(leaf.stopper, SignalStopper)]
    heeded = {number for stopper in own for number in stopper.signals}
    if missing := [each for each in (signal.SIGINT, signal.SIGTERM) if each not in heeded]:
        return Policy("any", (*policy.children, NamedStopper("signal", SignalStopper(missing))))
    return policy


def _decisive(node: Policy | NamedStopper) -> Iterator[NamedStopper]:
    """The stoppers that can end the run alone."""
    if isinstance(node, NamedStopper):
        yield node
    elif node.mode == "any":
        for child in node.children:
            yield from _decisive(child)
