"""Keeps a loop's own kind of state, so that its stoppers can be shown it again."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

from .._journal.lines import Fact
from .._json import nearest_json
from .._protocol import UNSTARTED, StopperState

View = Callable[[StopperState], StopperState]
_log = logging.getLogger("gepa_stoppers")


def view_as_json(shown: StopperState) -> Fact:
    if type(shown) is StopperState or not isinstance(shown, StopperState):
        return {}
    own = {k: nearest_json(v) for k, v in vars(shown).items() if k not in vars(UNSTARTED)}
    return {"view": {"class": _name(type(shown)), "fields": own}}


def read_view(state: StopperState, view: Fact) -> StopperState:
    """A journal never makes us import anything, so a class that is not loaded gives `state`."""
    loaded: list[type] = list(_subclasses(StopperState))
    matches = [each for each in loaded if _name(each) == view["class"]]
    # The class may have moved to another module since.
    matches = matches or [
        each for each in loaded if view["class"].endswith(f".{each.__qualname__}")
    ]
    return _builder(matches[-1])(state, view["fields"]) if matches else state


@functools.lru_cache(maxsize=16)
def _builder(kind: type) -> Callable[[StopperState, Fact], StopperState]:
    from pydantic import TypeAdapter

    adapter = functools.cache(lambda: TypeAdapter[Any](kind))
    warn = functools.cache(lambda: _log.warning("%s cannot be rebuilt from JSON", _name(kind)))

    def build(state: StopperState, fields: Fact) -> StopperState:
        try:
            view: StopperState = adapter().validate_python(vars(state) | fields)
        except Exception:
            warn()
            return state
        return view

    return build


def _subclasses(base: type[StopperState]) -> Iterator[type[StopperState]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
