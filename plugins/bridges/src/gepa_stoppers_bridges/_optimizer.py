"""The base for hosts that call back after each iteration, and never ask before they spend."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self

from gepa_stoppers import ConfigurationError, Need, Policy, Stopper, SyncRun

from ._bridge import BaseBridge
from ._session import Session

_log = logging.getLogger("gepa_stoppers.bridges")


class Optimization(Session[SyncRun]):
    def count_up_to(self, evaluations: int) -> None:
        self.run.report(evaluations=max(0, evaluations - self.run.state.total_evaluations))

    def baseline(self, score: float) -> bool:
        return self.run.baseline(score) if math.isfinite(score) else self.run.poll()


class OptimizerBridge(BaseBridge):
    _supplies: ClassVar[tuple[Need, ...]] = ("score",)

    def __init__(
        self, policy: object, *, observers: object = None, plugins: Iterable[object] = ()
    ) -> None:
        super().__init__(policy, observers=observers, plugins=plugins)
        for problem in self._shared_budgets(self._checked):
            raise ConfigurationError(problem)
        self._in_use = threading.Lock()
        self._open: Optimization | None = None

    def __enter__(self) -> Self:
        if not self._in_use.acquire(blocking=False):
            raise ConfigurationError("this bridge is in use by another run. Give each its own.")
        with ExitStack() as stack:
            stack.callback(self._in_use.release)
            self._open = stack.enter_context(self._supervised())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> bool | None:
        self._open = None
        return self._stack.__exit__(*error)

    @property
    def _session(self) -> Optimization:
        if self._open is None:
            raise self._outside_block()
        return self._open

    def _shared_budgets(self, policy: Policy) -> Iterator[str]:
        for leaf in policy.leaves:
            if getattr(type(leaf.stopper), "claim", Stopper.claim) is not Stopper.claim:
                yield (
                    f"{leaf.name} holds a shared budget, which must be asked before work starts. "
                    f"This {self._kind} reports its work only afterwards."
                )

    @contextmanager
    def _supervised(self) -> Iterator[Optimization]:
        session = Optimization()
        with self._supervisor(session) as session.run:
            for problem in self._shared_budgets(session.run.policy):  # These are the house's.
                _log.warning("%s That work is counted, but never refused.", problem)
            yield session
            session.conclude()


def finite(score: float | None) -> float | None:
    """Hosts let NaN and infinity through as scores. Here they are an iteration without one."""
    return float(score) if score is not None and math.isfinite(score) else None
