"""A policy as a stop callback of `dspy.GEPA`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._extras import needs_extra
from ._optimizer import Optimization

with needs_extra("dspy"):
    import dspy  # type: ignore[import-untyped]
    from dspy.utils.callback import BaseCallback  # type: ignore[import-untyped]

    from ._gepa_bridge import Bridge as GepaBridge

__all__ = ["Bridge"]


class Bridge(GepaBridge):
    """`with Bridge(policy) as stop: dspy.GEPA(..., gepa_kwargs={"stop_callbacks": stop})...`

    Every model call that DSPy makes inside the block is counted.
    """

    _kind = "DSPy run"
    _supplies = ("score", "tokens", "cost")

    @contextmanager
    def _supervised(self) -> Iterator[Optimization]:
        with super()._supervised() as session:
            callbacks = [*dspy.settings.callbacks, _Meter(session)]
            # Only the history has a call's usage and cost together.
            with dspy.context(callbacks=callbacks, disable_history=False):
                yield session


class _Meter(BaseCallback):  # type: ignore[misc]
    def __init__(self, session: Optimization) -> None:
        self._session = session
        self._models: dict[str, dspy.BaseLM] = {}

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        self._models[call_id] = instance

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        model = self._models.pop(call_id)
        if exception is not None:
            return
        entry = _entry_of(outputs, model.history)
        if entry is None:
            self._session.charge(model.model, None, None)
        elif not _is_from_cache(entry):
            self._session.charge(model.model, entry["usage"].get("total_tokens"), entry["cost"])


def _entry_of(outputs: object, history: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Threads share a model, so its last entry may be another call's."""
    entries = reversed(history.copy())
    return next((e for e in entries if outputs is e["response"] or outputs is e["outputs"]), None)


def _is_from_cache(entry: dict[str, Any]) -> bool:
    """The cache empties the entry's usage, but not the response's. A silent model has neither."""
    response = entry["response"]
    responses = response if isinstance(response, tuple) else (response,)
    return not entry["usage"] and all(each.usage.total_tokens for each in responses)
