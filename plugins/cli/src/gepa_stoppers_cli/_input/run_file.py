"""Turns a run file into the arguments of `evolve`."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gepa_stoppers import (
    ConfigurationError,
    EvolutionConfig,
    NamedStopper,
    Policy,
    build_observers,
    build_policy,
)
from gepa_stoppers_system import SignalStopper

from .datasets import load_dataset
from .documents import parse_json, parse_toml, reading
from .names import suggest
from .stops import parse_stops
from .tasks import load_task
from .yaml_documents import parse_yaml

MAX_BYTES = 1 << 20
_PARSERS = {".toml": parse_toml, ".yaml": parse_yaml, ".yml": parse_yaml, ".json": parse_json}
_PATHS = ("trainset", "valset", "run_dir")
_KEYS = (*_PATHS, "task", "evolution", "stop", "observe")
_SET_ELSEWHERE = {"stop_callbacks": "stop", "observers": "observe", "run_dir": "run_dir"}


@dataclass(frozen=True)
class Job:
    task: Any
    trainset: list[Any]
    valset: list[Any] | None
    config: EvolutionConfig


def load_job(path: Path, stop_flags: Sequence[str]) -> Job:
    """Also moves into the file's folder, so that the task's own paths and imports start there."""
    overrides, invoked_in = parse_stops(stop_flags), Path.cwd()
    document = read_run_file(path)
    folder = path.absolute().parent
    os.chdir(folder)
    sys.path.insert(0, str(folder))

    paths = {key: folder / Path(document[key]).expanduser() for key in _PATHS if key in document}
    trainset = load_dataset(paths["trainset"])
    valset = load_dataset(paths["valset"]) if "valset" in paths else None
    _check_same_columns(trainset, valset)
    task = load_task(document["task"])
    config = EvolutionConfig(**document.get("evolution", {}), run_dir=paths.get("run_dir"))

    plugins, observe = config.plugins, document.get("observe")
    kept = build_policy(_without(document.get("stop"), overrides), plugins=plugins, base_dir=folder)
    added = build_policy(overrides, plugins=plugins, base_dir=invoked_in)
    config.stop_callbacks = _heeding_signals(Policy("any", (*kept.children, *added.children)))
    by_default = [] if _without(observe, ["progress"]) != observe else ["progress"]
    config.observers = [
        *build_observers(by_default),
        *build_observers(observe, plugins=plugins, base_dir=folder),
    ]
    return Job(task, trainset, valset, config)


def read_run_file(path: Path) -> dict[str, Any]:
    with reading(path):
        if path.is_dir():
            raise ValueError(f"is a folder. Give its run file, such as {path / 'run.toml'}")
        if path.suffix.lower() not in _PARSERS:
            raise ValueError("a run file's name ends in .toml, .yaml or .json")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("a run file may be 1 MiB at most")
        document = _PARSERS[path.suffix.lower()](path.read_text(encoding="utf-8-sig"))
        if not (isinstance(document, dict) and document):
            raise ValueError("holds no settings. A run file needs at least trainset and task.")
        _check_keys(document)
    # In YAML, a section whose lines are all commented out is null.
    return {key: value for key, value in document.items() if value is not None}


def _check_keys(document: dict[Any, Any]) -> None:
    for key, value in document.items():
        if key not in _KEYS and key in EvolutionConfig.model_fields:
            raise ValueError(f"{key} belongs under {_SET_ELSEWHERE.get(key, 'evolution')}")
        if key not in _KEYS:
            raise ValueError(f"unknown key {key!r}. {suggest(key, _KEYS)}")
        if key in _PATHS and not (isinstance(value, str) and value.strip() and value.isprintable()):
            raise ValueError(f"{key} should be a path, with / between its folders")
    for key in ("trainset", "task"):
        if document.get(key) is None:
            raise ValueError(f"{key} is required, at the top of the file")
    settings = {} if document.get("evolution") is None else document["evolution"]
    if not (isinstance(settings, dict) and all(isinstance(name, str) for name in settings)):
        raise ValueError("evolution should be a table of settings")
    for name, key in _SET_ELSEWHERE.items():
        if name in settings:
            raise ValueError(f"evolution.{name}: in a run file this is {key}, at the top level")


def _check_same_columns(trainset: list[Any], valset: list[Any] | None) -> None:
    """Or else a set with no header would show only once the other had been paid for."""
    train, val = trainset[0], (valset or trainset)[0]
    if isinstance(train, dict) and isinstance(val, dict) and train and not train.keys() & val:
        raise ConfigurationError("trainset and valset share no column. Does each have a header?")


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
