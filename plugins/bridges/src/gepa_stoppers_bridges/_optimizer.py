"""The base for hosts that call back after each iteration, and never ask before they spend."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self

from gepa_stoppers import ConfigurationError, Need, Record, SyncRun

from ._bridge import BaseBridge, Session
from ._meter import Prices

_SPEND = frozenset({"tokens", "cost"})
_IDLE_ITERATIONS = 25
_log = logging.getLogger("gepa_stoppers.bridges")


class Optimization(Session[SyncRun]):
    def __init__(self, *, limits_spend: bool) -> None:
        super().__init__()
        self.was_answered = False
        """Whether a model has answered since anything was last spent, as only a cache can."""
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
            self._spent, self._idle, self.was_answered = spent, 0, False
            return
        self._idle += 1
        if self._idle != _IDLE_ITERATIONS or min(left.evaluations, left.seconds) < math.inf:
            return
        problem = (
            f"{self._idle} iterations in a row of this {self.run.kind} spent nothing, so its token "
            "or cost limit may never be reached"
        )
        fix = "add max_evaluations or timeout to the policy"
        if not self.was_answered:
            raise ConfigurationError(
                f"{problem}. Its model calls are failing, or cannot be seen. If it is meant to "
                f"make none, {fix}."
            )
        _log.warning(
            "%s. Its answers come from a cache. To be sure that it ends, %s.", problem, fix
        )


class OptimizerBridge(BaseBridge):
    _supplies: ClassVar[tuple[Need, ...]] = ("score", "tokens", "cost")

    def __init__(
        self,
        policy: object,
        *,
        prices: Prices | None = None,
        observers: object = None,
        plugins: Iterable[object] = (),
    ) -> None:
        super().__init__(policy, prices=prices, observers=observers, plugins=plugins)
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

    def _check_shared_budgets(self, run: SyncRun) -> None:
        """The meter claims tokens and cost for each call, but nothing can claim evaluations."""
        own = {leaf.name for leaf in self._checked.leaves}
        for leaf in run.policy.leaves:
            is_shared = hasattr(leaf.stopper, "claim")
            is_of_spend = leaf.needs & _SPEND and leaf.remaining(run.state).evaluations == math.inf
            if is_shared and not is_of_spend:
                problem = (
                    f"{leaf.name} holds a shared budget of evaluations, which must be asked before "
                    f"work starts. This {self._kind} reports its evaluations only afterwards."
                )
                if leaf.name in own:
                    raise ConfigurationError(problem)
                _log.warning("%s They are counted, but never refused.", problem)

    @contextmanager
    def _supervised(self) -> Iterator[Optimization]:
        session = Optimization(limits_spend=bool(self._checked.needs & _SPEND))
        with self._meter, self._supervisor() as session.run:
            self._check_shared_budgets(session.run)
            yield session
            session.conclude()


def finite(score: float | None) -> float | None:
    """Hosts let NaN and infinity through as scores. Here they are an iteration without one."""
    return float(score) if score is not None and math.isfinite(score) else None
