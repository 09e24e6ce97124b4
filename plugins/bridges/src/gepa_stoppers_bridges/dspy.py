"""A policy as a stop callback of `dspy.GEPA`, and a DSPy program as a task for `evolve`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._extras import needs_extra
from ._optimizer import Optimization

with needs_extra("dspy"):
    import dspy  # type: ignore[import-untyped]
    from dspy.teleprompt.gepa.gepa_utils import DspyAdapter  # type: ignore[import-untyped]
    from dspy.utils.callback import BaseCallback  # type: ignore[import-untyped]

    from ._dspy.calls import DSPY_CALLS
    from ._dspy.task import ProgramTask
    from ._gepa_bridge import Bridge as GepaBridge

__all__ = ["Bridge", "ProgramTask"]


class Bridge(GepaBridge):
    """`with Bridge(policy) as stop: dspy.GEPA(..., gepa_kwargs={"stop_callbacks": stop})...`"""

    _kind = "DSPy run"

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
            with dspy.context(callbacks=callbacks), DSPY_CALLS.using(self._meter):
                yield session


class _Listener(BaseCallback):  # type: ignore[misc]
    def __init__(self, session: Optimization) -> None:
        self.student: Any = None
        self._session = session

    def on_compile_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if isinstance(instance, dspy.GEPA):
            self.student = inputs["student"]

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        self._session.was_answered |= exception is None
