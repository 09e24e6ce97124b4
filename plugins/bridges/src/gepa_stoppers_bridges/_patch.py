"""For a host that has no hook around its requests to a model."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import wrapt

from ._meter import HostMeter

_lock = threading.Lock()


class Patch:
    """Wraps functions of a module, or methods of each subclass of a class.

    A wrapper is given the meter, the original, its instance and its arguments. Outside `using`,
    the original is called as it was.
    """

    def __init__(self, owner: object, **wrappers: Callable[..., Any]) -> None:
        self._owner, self._wrappers = owner, wrappers
        self._meter: ContextVar[HostMeter | None] = ContextVar("gepa_stoppers.host", default=None)

    @contextmanager
    def using(self, meter: HostMeter | None) -> Iterator[None]:
        """A wrapper gives None, so that a model which calls another model is one request."""
        if meter is not None:
            self._apply(self._owner)
        before = self._meter.get()
        self._meter.set(meter)
        try:
            yield
        finally:
            self._meter.set(before)  # Not `reset`: a stream may be closed in another context.

    def _apply(self, owner: object) -> None:
        with _lock:
            for name in self._wrappers.keys() & vars(owner).keys():
                if getattr(vars(owner)[name], "_self_patch", None) is not self:
                    self._wrap(owner, name)
        subclasses: list[type] = owner.__subclasses__() if isinstance(owner, type) else []
        for subclass in subclasses:
            self._apply(subclass)

    def _wrap(self, owner: object, name: str) -> None:
        def call(original: Any, instance: object, args: Any, kwargs: Any) -> Any:
            if (meter := self._meter.get()) is None:
                return original(*args, **kwargs)
            return self._wrappers[name](meter, original, instance, *args, **kwargs)

        wrapper: Any = wrapt.wrap_function_wrapper(owner, name, call)
        wrapper._self_patch = self
