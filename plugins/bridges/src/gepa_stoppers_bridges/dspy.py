"""A policy as a stop callback of `dspy.GEPA`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ._extras import needs_extra
from ._optimizer import Optimization
from ._sighting import Sighting, inner_meter

with needs_extra("dspy"):
    import dspy  # type: ignore[import-untyped]
    from dspy.teleprompt.gepa.gepa_utils import DspyAdapter  # type: ignore[import-untyped]
    from dspy.utils.callback import BaseCallback  # type: ignore[import-untyped]

    from ._gepa_bridge import Bridge as GepaBridge

__all__ = ["Bridge"]

_GIVE_PRICES = (
    "For a model that is called over HTTP, run it inside "
    '`with gepa_stoppers_meter.meter(prices={"input": ..., "output": ...}):`.'
)


class Bridge(GepaBridge):
    """`with Bridge(policy) as stop: dspy.GEPA(..., gepa_kwargs={"stop_callbacks": stop})...`

    Every model call that DSPy makes inside the block is counted.
    """

    _kind = "DSPy run"
    _supplies = ("score", "tokens", "cost")

    @property
    def best(self) -> Any:
        """The last run's best program, also if DSPy never returned. None before a baseline."""
        if (candidate := super().best) is None or (student := self._listener.student) is None:
            return None
        return DspyAdapter(student, None, {}).build_program(candidate)

    @contextmanager
    def _supervised(self) -> Iterator[Optimization]:
        with super()._supervised() as session:
            self._listener = _Listener(session)
            callbacks = [*dspy.settings.callbacks, self._listener]
            # Only the history has a call's usage and cost together.
            with dspy.context(callbacks=callbacks, disable_history=False):
                yield session


class _Listener(BaseCallback):  # type: ignore[misc]
    def __init__(self, session: Optimization) -> None:
        self.student: Any = None
        self._session = session
        self._calls: dict[str, tuple[dspy.BaseLM, Sighting, ExitStack]] = {}

    def on_compile_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if isinstance(instance, dspy.GEPA):
            self.student = inputs["student"]

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        stack = ExitStack()
        self._calls[call_id] = instance, Sighting(stack.enter_context(inner_meter())), stack

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        model, sighting, stack = self._calls.pop(call_id)
        stack.close()
        if exception is not None:
            return
        entry = _entry_of(outputs, model.history)
        tokens, cost = (
            (entry["usage"].get("total_tokens"), entry["cost"]) if entry else (None, None)
        )
        if sighting.covers(tokens):
            return
        if entry and _is_from_cache(entry):
            self._session.used_a_cache = True
        else:
            self._session.charge(model.model, tokens, cost, _GIVE_PRICES)


def _entry_of(outputs: object, history: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Threads share a model, so its last entry may be another call's."""
    entries = reversed(history.copy())
    return next((e for e in entries if outputs is e["response"] or outputs is e["outputs"]), None)


def _is_from_cache(entry: dict[str, Any]) -> bool:
    """The cache empties the entry's usage, but not the response's. A silent model has neither."""
    response = entry["response"]
    responses = response if isinstance(response, tuple) else (response,)
    return not entry["usage"] and all(each.usage.total_tokens for each in responses)
