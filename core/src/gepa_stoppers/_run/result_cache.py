"""The results of `once`, by key."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._concurrency.loop import Latch
from .._errors import ConfigurationError, describe
from .._journal.writer import Journal
from .._json import canonical_json, exact_json
from .._protocol import NOTHING, Usage
from .context import current


class ResultCache:
    """A key has at most one caller working on it, and at most one result.

    With a journal, results stay on disk, and only their offsets are held here.
    """

    def __init__(self, journal: Journal | None, offsets: dict[str, int]) -> None:
        self._journal = journal
        self._kept: dict[str, Any] = offsets
        self._in_progress: dict[str, Latch] = {}
        self._works: dict[str, object] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: str) -> bool:
        return key in self._kept

    def keys(self) -> list[Any]:
        return list(map(json.loads, self._kept.copy()))

    def forget(self, key: str) -> None:
        if self._kept.pop(key, None) is not None and self._journal is not None:
            self._journal.append({"type": "forgotten", "key": key})

    def get(self, key: str, *, reused: bool) -> Any:
        """A new copy each time, so that a caller who changes it changes nobody else's."""
        if self._journal is None:
            return json.loads(self._kept[key])
        fact = self._journal.read_at(self._kept[key])
        if reused and "used" in fact:
            self._journal.append({"type": "reused", **fact["used"]})
        return fact["value"]

    def take(self, key: str, work: object) -> Latch | None:
        """Take the key for `work`. If another caller has it, this gives what to wait for first."""
        with self._lock:
            if key not in self._in_progress:
                self._in_progress[key], self._works[key] = Latch(), work
                return None
            if self._works[key] in current.get().works:
                raise ConfigurationError(f"once: the work of the key {key} asks for its own result")
            return self._in_progress[key]

    @contextmanager
    def holding(self, key: str) -> Iterator[None]:
        """Gives back a key that has been taken."""
        try:
            yield
        finally:
            with self._lock:
                del self._works[key]
                self._in_progress.pop(key).open()

    def keep(self, key: str, result: object, used: Usage) -> None:
        value = _as_json(result, f"the result for the key {key}")
        if self._journal is None:
            self._kept[key] = json.dumps(value)
        else:
            fact = {"type": "result", "key": key, "value": value}
            if used != NOTHING:
                fact["used"] = {"tokens": used.tokens, "cost": used.cost}
            self._kept[key] = self._journal.append(fact)


def checked_key(key: object) -> str:
    return canonical_json(_as_json(key, "the key"))


def _as_json(value: object, what: str) -> Any:
    try:
        return exact_json(value)
    except Exception as error:
        raise ConfigurationError(
            f"once: {what} is a {type(value).__name__} that JSON cannot hold ({describe(error)}). "
            "Use text, numbers, lists, dicts, dataclasses or pydantic models."
        ) from None
