"""One method of another library, wrapped for a while."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import wrapt


class Patch:
    """`wrapper` is as for `wrapt.FunctionWrapper`, and does no harm outside a meter."""

    def __init__(self, owner: type, name: str, wrapper: Callable[..., Any]) -> None:
        self._owner, self._name = owner, name
        self._original = inspect.getattr_static(owner, name)
        self._wrapped = wrapt.FunctionWrapper(self._original, wrapper)

    def apply(self) -> None:
        setattr(self._owner, self._name, self._wrapped)

    def undo(self) -> None:
        """If some other library has patched over ours since, that must stay, and ours with it."""
        if inspect.getattr_static(self._owner, self._name) is self._wrapped:
            setattr(self._owner, self._name, self._original)
