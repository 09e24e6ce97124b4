"""Finds this library's entry points in the installed distributions, importing none of them."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._errors import ConfigurationError, describe

DISABLE = "GEPA_STOPPERS_DISABLE"
_PREFIX = "gepa_stoppers."
_log = logging.getLogger("gepa_stoppers")


class Declaration(NamedTuple):
    group: str
    name: str
    distribution: str
    load: Callable[[], Any]


def declarations() -> list[Declaration]:
    """Every entry point whose name and distribution are not switched off."""
    disabled = {_normalized(name) for name in os.environ.get(DISABLE, "").split(",")}
    found = _scan(_search_path_version())
    if disabled == {""}:
        return list(found)
    return [
        each
        for each in found
        if disabled.isdisjoint({_normalized(each.name), _normalized(each.distribution)})
    ]


def entry_points(group: str) -> dict[str, list[Declaration]]:
    """Those of the group `gepa_stoppers.GROUP`, by name. Several distributions may claim one."""
    found: dict[str, list[Declaration]] = {}
    for each in declarations():
        if each.group == group:
            found.setdefault(each.name, []).append(each)
    return found


def load_entry_point(group: str, name: str) -> Any:
    """Import one. ConfigurationError says if it is missing, broken or claimed twice."""
    if not (claims := entry_points(group).get(name)):
        raise ConfigurationError(f"no installed distribution has {name!r} among its {group}")
    sources = " and ".join(each.distribution for each in claims)
    if len(claims) > 1:
        raise ConfigurationError(
            f"{name!r} is among the {group} of {sources}. "
            f"Uninstall one, or name its distribution in {DISABLE}."
        )
    try:
        return claims[0].load()
    except (Exception, SystemExit) as error:
        problem = f"{name!r}, one of the {group} of {sources}, is broken: {describe(error)}"
        raise ConfigurationError(problem) from error


def _search_path_version() -> tuple[object, ...]:
    """Changes when a distribution is installed or removed, as in a long-lived notebook."""
    version = []
    for folder in sys.path:
        with contextlib.suppress(OSError):
            path = os.path.abspath(folder)
            if installed := _installed_in(path, os.stat(path).st_mtime_ns):
                version.append((path, installed))
    return tuple(version)


@functools.lru_cache(maxsize=256)
def _installed_in(path: str, changed_at: int) -> object:
    """Most changes to a folder on the path, such as a new log file, install nothing."""
    if not os.path.isdir(path):  # An archive.
        return changed_at
    with os.scandir(path) as entries:
        return frozenset(
            (entry.name, entry.stat().st_mtime_ns)
            for entry in entries
            if entry.name.lower().endswith((".dist-info", "egg-info"))
        )


@functools.lru_cache(maxsize=1)
def _scan(_version: object) -> tuple[Declaration, ...]:
    import importlib_metadata  # Slow to import, and a program may never name a plugin.

    found: dict[str, list[Declaration]] = {}
    for distribution in importlib_metadata.distributions():
        try:
            if _PREFIX not in (distribution.read_text("entry_points.txt") or ""):
                continue
            name = distribution.name
            declared = [
                Declaration(point.group.removeprefix(_PREFIX), point.name, name, point.load)
                for point in distribution.entry_points
                if point.group.startswith(_PREFIX)
            ]
            found.setdefault(_normalized(name), declared)  # As for imports, the first one wins.
        except Exception as error:
            where = distribution.locate_file("")
            _log.warning("Skipped a distribution in %s with unreadable metadata: %r", where, error)
    return tuple(each for declared in found.values() for each in declared)


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.strip()).lower()
