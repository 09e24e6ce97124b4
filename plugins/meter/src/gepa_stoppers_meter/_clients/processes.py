"""Keeps a process that `multiprocessing` spawns inside a spend limit from spending unseen."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterator
from typing import Any

from gepa_stoppers import CallRefused, CallRequest, ModelCall

from .. import _scope
from .patching import Patch

_WHY = (
    "a process that was started inside a run called a model, and that run's limits cannot see "
    "it. Make the call in a thread, give the work to an evolution's executor, or run the whole "
    "program under `gepa-stoppers exec`."
)
_log = logging.getLogger("gepa_stoppers.meter")
_guards: list[object] = []
"""In such a process, the meter that it is inside for good."""


def patches(process: Any) -> Iterator[Patch]:
    def start(original: Any, child: Any, args: Any, kwargs: Any) -> None:
        if _guards or (_scope.current.get() is not None and ModelCall().needs):
            child._gepa_stoppers_guard = _Guard()
        original(*args, **kwargs)

    yield Patch(process.BaseProcess, "start", start)


def is_refusing() -> bool:
    return bool(_guards)


def model_call(url: str | None, *, blocking: bool) -> ModelCall:
    call = ModelCall(url, blocking=blocking)
    return _RefusedCall(url, blocking=blocking) if _guards and not call.reports_back else call


class _Guard:
    """A spawned process is sent its `Process` object, so this is unpickled before it starts."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _refuse_calls, ()


def _refuse_calls() -> None:
    import gepa_stoppers_meter

    _guards.append(gepa_stoppers_meter.meter().__enter__())


@functools.cache
def _warn() -> None:
    _log.warning("Refused a call: %s", _WHY)


class _RefusedCall(ModelCall):
    @property
    def has_payer(self) -> bool:
        return True

    async def check(self, request: CallRequest, *, closing: bool = False) -> None:
        _warn()
        raise CallRefused(_WHY)
