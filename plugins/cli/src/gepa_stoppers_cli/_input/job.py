"""Turns a run file and the flags into the arguments of `evolve`."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gepa_stoppers import (
    ConfigurationError,
    EvolutionConfig,
    EvolutionError,
    build_settings,
    read_run,
)

from .._shutdown import SignalHold
from .datasets import check_same_columns, load_dataset
from .flags import parse_stops
from .paths import DATA_SETS, refuse_misplaced
from .policy_options import observers_of, policy_of, with_signal_stopper
from .run_file import enter_run_file
from .splitting import split, split_as_released
from .tasks import load_task

FORMAT_OF_RELEASE_0_1 = 3
"""Runs in this journal format, or an older one, read, split and scored data in another way."""


@dataclass(frozen=True)
class Job:
    task: Any
    sets: dict[str, list[Any]]
    """The trainset, and any valset and testset, under those names."""
    config: EvolutionConfig
    meter: AbstractContextManager[object] | None
    settings: dict[str, Any]
    """The run file's settings, with `--set` applied."""

    @property
    def columns(self) -> list[str] | None:
        """The columns' names, for tables that have no header."""
        return self.settings.get("columns")


def load_job(path: Path, stop_flags: Sequence[str], set_flags: Sequence[str]) -> Job:
    """Also moves into the file's folder."""
    overrides, invoked_in, folder = parse_stops(stop_flags), Path.cwd(), path.absolute().parent
    settings = enter_run_file(path, set_flags)
    meter, tables = _meter(settings.get("meter", False)), build_settings(settings)

    as_released = _is_from_release_0_1(settings.get("run_dir"))
    load = partial(load_dataset, columns=settings.get("columns"), as_released=as_released)
    sets = {key: load(settings[key]) for key in DATA_SETS if key in settings}
    check_same_columns(sets)
    task = load_task(settings["task"])
    if as_released:
        sets = split_as_released(sets, settings.get("split"))
    else:
        sets = split(sets, settings.get("split"), task)
    config = EvolutionConfig(**settings.get("evolution", {}), run_dir=settings.get("run_dir"))

    plugins, stop, observe = config.plugins, settings.get("stop"), settings.get("observe")
    for place, entries in (("stop", stop), ("--stop", overrides), ("observe", observe)):
        refuse_misplaced(place, entries, plugins)
    signals = (signal.SIGINT, signal.SIGTERM)
    policy = replace(policy_of(stop, folder, overrides, invoked_in, plugins), settings=tables)
    config.stop_callbacks = with_signal_stopper(signals, policy, "evolution", plugins)
    config.observers = [SignalHold(signals), *observers_of(observe, folder, plugins, progress=True)]
    return Job(task, sets, config, meter, settings)


def _is_from_release_0_1(run_dir: Path | None) -> bool:
    with suppress(EvolutionError, OSError):  # There is no run, or evolve will say what is wrong.
        return run_dir is not None and read_run(run_dir).format_version <= FORMAT_OF_RELEASE_0_1
    return False


def _meter(setting: object) -> AbstractContextManager[object] | None:
    if setting is False:
        return None
    if not (setting is True or isinstance(setting, dict)):
        raise ConfigurationError("meter should be true, false, or a table of the meter's options")
    from gepa_stoppers_meter import meter  # Its price list is slow to import.

    return meter()  # It finds the table's options in the run's policy.
