"""The base for hosts that call back after each iteration, and never ask before they spend."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self

from gepa_stoppers import ConfigurationError, Need, Policy, Record, Stopper, SyncRun

from ._bridge import BaseBridge
from ._session import SPEND, Session

_IDLE_ITERATIONS = 25
_log = logging.getLogger("gepa_stoppers.bridges")


class Optimization(Session[SyncRun]):
    def __init__(self, *, limits_spend: bool) -> None:
        super().__init__()
        self.used_a_cache = False
        """Whether the host has said, since anything was last spent, that an answer was free."""
        self._limits_spend = limits_spend
        self._spent = (0, 0.0)
        self._idle = 0

    def record(self, record: Record | None = None, **options: Any) -> None:
        self.halted |= self.run.record(record, **options)
        if self._limits_spend and not self.halted:
            self._check_that_it_spends()

    def count_up_to(self, evaluations: int) -> None:
        self.run.report(evaluations=max(0, evaluations - self.run.state.total_evaluations))

    def baseline(self, score: float) -> bool:
        return self.run.baseline(score) if math.isfinite(score) else self.run.poll()

    def _check_that_it_spends(self) -> None:
        """Hosts score a failed call and carry on, so a budget alone might never end them."""
        state, left = self.run.state, self.run.remaining()
        if (spent := (state.total_tokens, state.cost)) != self._spent:
            self._spent, self._idle, self.used_a_cache = spent, 0, False
            return
        self._idle += 1
        if self._idle != _IDLE_ITERATIONS or min(left.evaluations, left.seconds) < math.inf:
            return
        problem = (
            f"{self._idle} iterations in a row of this {self.run.kind} spent nothing, so its token "
            "or cost limit may never be reached"
        )
        fix = "add max_evaluations or timeout to the policy"
        if not self.used_a_cache:
            raise ConfigurationError(
                f"{problem}. Its model calls are failing, or cannot be seen. If it is meant to "
                f"make none, {fix}."
            )
        _log.warning(
            "%s. Its answers come from a cache. To be sure that it ends, %s.", problem, fix
        )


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
        session = Optimization(limits_spend=bool(self._checked.needs & SPEND))
        with self._supervisor(session) as session.run:
            for problem in self._shared_budgets(session.run.policy):  # These are the house's.
                _log.warning("%s That work is counted, but never refused.", problem)
            yield session
            session.conclude()


def finite(score: float | None) -> float | None:
    """Hosts let NaN and infinity through as scores. Here they are an iteration without one."""
    return float(score) if score is not None and math.isfinite(score) else None
