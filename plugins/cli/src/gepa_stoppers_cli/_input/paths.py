"""Which keys of a run file are paths, and which table each key belongs in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from gepa_stoppers import ConfigurationError, EvolutionConfig, list_plugins

DATA_SETS = ("trainset", "valset", "testset")
PATHS = (*DATA_SETS, "run_dir")
TOP_KEYS = (*PATHS, "columns", "split", "task", "meter", "evolution", "stop", "observe")
RENAMED = {"stop_callbacks": "stop", "observers": "observe"}


def where_it_belongs(key: object) -> str | None:
    """A sentence about a key that is out of place, unless a run file has no such key."""
    if key in TOP_KEYS:
        return f"{key} belongs at the top of the run file, before any table."
    if key in EvolutionConfig.model_fields:
        return f"{key} belongs under {RENAMED.get(str(key), 'evolution')} in the run file."
    return None


def refuse_misplaced(place: str, entries: object, plugins: Iterable[object]) -> None:
    """Refuses a setting that is among stoppers or observers, unless a plugin has its name."""
    for name in _names(entries):
        hint = where_it_belongs(name)
        if hint and all(plugin.name != name for plugin in list_plugins(plugins)):
            flag = f" With run or check, give --set {name}=VALUE." if place == "--stop" else ""
            raise ConfigurationError(f"{place}: {hint}{flag}")


def _names(entries: object) -> Iterator[object]:
    pending = [entries]
    while pending:
        entry = pending.pop()
        if isinstance(entry, list):
            pending += entry
        elif isinstance(entry, Mapping):
            yield from entry
            pending += (entry[group] for group in ("any", "all") if group in entry)
