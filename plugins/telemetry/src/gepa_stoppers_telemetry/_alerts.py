"""Notices, from a thread of its own, when a run's limits pass chosen shares or run out."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gepa_stoppers import EvolutionError, Limit, NamedStopper, Run, StopperState

from ._outbox import Delivery

RUN_OUT = 1.0
"""The share that a budget has passed once it refuses work, even with a little left."""

_POLL_SECONDS = 0.25
_ASK_AGAIN_SECONDS = 60.0
_FAILURES_BEFORE_BACKING_OFF = 5
_ROUNDING = 1e-9
_log = logging.getLogger("gepa_stoppers.telemetry")


class _Failures(NamedTuple):
    in_a_row: int = 0
    latest: float = 0.0


# By audience, for the whole process. Without it, each request that a service handles would take a
# shared budget's failed warning, and post it to the same broken endpoint.
_failures: dict[str, _Failures] = {}


class _Warning(NamedTuple):
    leaf: NamedStopper
    topics: list[str]
    delivery: Delivery


class Alerts:
    """It polls by the clock, since one iteration may use much of a budget, or of the time.

    A warning is claimed with `should_warn`, and given back if it is not delivered. So a run that
    was told no asks again, once a minute and as it ends.

    `audience` is the same for the runs whose warnings go to one place. `budgets` are the `leaves`
    that also warn when they run out.
    """

    def __init__(
        self,
        run: Run,
        *,
        leaves: Collection[NamedStopper],
        budgets: Collection[NamedStopper],
        shares: Collection[float],
        audience: str,
        warn: Callable[[Limit, float], Delivery],
    ) -> None:
        self._run, self._leaves, self._budgets = run, leaves, budgets
        self._shares, self._audience, self._warn = shares, audience, warn
        self._next_ask: dict[NamedStopper, dict[str, float]] = {leaf: {} for leaf in leaves}
        """When to ask about each topic that has come up. Never, once this run has claimed it."""
        self._in_flight: list[_Warning] = []
        self._broken: set[NamedStopper] = set()
        self._ending, self._has_polled_last = threading.Event(), threading.Event()
        self._start = state = run.state
        self._is_resumed = bool(
            state.total_evaluations or state.iteration or state.total_tokens or state.cost
        )
        # An earlier attempt has told of these. For a shared budget, only its holder knows that.
        for leaf in leaves:
            if self._is_resumed and not leaf.budget_id:
                self._next_ask[leaf] = dict.fromkeys(self._due(leaf, state), math.inf)
        self._thread = threading.Thread(target=self._watch, name="gepa-alerts", daemon=True)
        self._thread.start()

    def poll_last(self, seconds: float) -> None:
        """Check the limits one last time, and wait no longer than this for that."""
        self._ending.set()
        self._has_polled_last.wait(seconds)

    def close(self, seconds: float) -> None:
        """Once delivery is over, wait this long at most for failed warnings to be given back."""
        self._thread.join(seconds)

    def _watch(self) -> None:
        while not self._ending.wait(_POLL_SECONDS):
            self._poll(is_last=False)
        self._poll(is_last=True)
        self._has_polled_last.set()
        for warning in self._in_flight:
            self._follow_up(warning)

    def _poll(self, *, is_last: bool) -> None:
        for warning in [each for each in self._in_flight if each.delivery.done()]:
            self._in_flight.remove(warning)
            self._follow_up(warning)
        state, asking_up_to = self._run.state, _next_ask_time() if is_last else time.monotonic()
        for leaf in self._leaves:
            with self._tolerating(leaf):  # The next poll tries again.
                self._check(leaf, state, asking_up_to)

    def _check(self, leaf: NamedStopper, state: StopperState, asking_up_to: float) -> None:
        due, next_ask = self._due(leaf, state), self._next_ask[leaf]
        if leaf.budget_id:
            # It starts again with each period. Other limits warn once, however they move.
            for topic in next_ask.keys() - due.keys():
                del next_ask[topic]
            if _is_backing_off(self._audience):
                return
        claimed = []
        for topic in due:
            if next_ask.get(topic, 0.0) <= asking_up_to:
                with self._tolerating(leaf):  # What has been claimed so far must still be sent.
                    if is_ours := leaf.should_warn(topic):
                        claimed.append(topic)
                    next_ask[topic] = math.inf if is_ours else _next_ask_time()
        if claimed:
            explanation = self._refusal_by(leaf, state) or leaf.explain(state)
            limit = Limit(leaf.name, explanation, leaf.used(state))
            delivery = self._warn(limit, max(due[topic] for topic in claimed))
            self._in_flight.append(_Warning(leaf, claimed, delivery))

    def _due(self, leaf: NamedStopper, state: StopperState) -> dict[str, float]:
        """The share that each of its present warnings is about, by topic."""
        used = leaf.used(state) or 0.0
        was_refused = self._refusal_by(leaf, state) is not None
        if was_refused and used < 0.5:
            # One huge call must not use up the warnings that are due when the money is gone.
            return {f"{self._audience} refused": RUN_OUT}
        shares = {*self._shares, RUN_OUT} if leaf in self._budgets else self._shares
        passed = (each for each in shares if was_refused or used + _ROUNDING >= each)
        return {f"{self._audience} {share}": share for share in sorted(passed)}

    def _refusal_by(self, leaf: NamedStopper, state: StopperState) -> str | None:
        """Why this budget has stopped the run, if that is news.

        A budget that interrupts the run has not run out: it has lost its store.
        """
        has_spent = state.total_tokens > self._start.total_tokens or state.cost > self._start.cost
        was_told_before = self._is_resumed and not (has_spent or leaf.budget_id)
        if leaf not in self._budgets or leaf.interrupts or was_told_before:
            return None
        return next((each.reason for each in self._run.stopped_by if each.name == leaf.name), None)

    def _follow_up(self, warning: _Warning) -> None:
        """Blocks until the warning is delivered or lost."""
        if warning.delivery.result():
            _failures.pop(self._audience, None)
            return
        before = _failures.get(self._audience, _Failures())
        _failures[self._audience] = _Failures(before.in_a_row + 1, time.monotonic())
        for topic in warning.topics:
            self._next_ask[warning.leaf][topic] = _next_ask_time()
            with self._tolerating(warning.leaf):
                warning.leaf.warning_failed(topic)

    @contextmanager
    def _tolerating(self, leaf: NamedStopper) -> Iterator[None]:
        try:
            yield
        except EvolutionError as error:
            if leaf not in self._broken:
                self._broken.add(leaf)
                _log.warning("webhook: cannot tell whether to warn, as %s", error)


def _next_ask_time() -> float:
    return time.monotonic() + _ASK_AGAIN_SECONDS


def _is_backing_off(audience: str) -> bool:
    in_a_row, latest = _failures.get(audience, _Failures())
    return (
        in_a_row >= _FAILURES_BEFORE_BACKING_OFF and time.monotonic() < latest + _ASK_AGAIN_SECONDS
    )
