"""What the four stoppers share: each follows one object, and judges it as it was last seen."""

from __future__ import annotations

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing
from typing import Generic, NamedTuple

import anyio
from lightkube.core.resource import api_info

from gepa_stoppers import ConfigurationError, EvolutionError, Stopper, StopperState

from ._cluster import Cluster, R, Target
from ._environment import in_cluster

_EXIT_SECONDS = 5.0
"""What a run is left, after its grace, to write its journal, tell its observers and exit."""

_log = logging.getLogger("gepa_stoppers.k8s")
# A connection that dies in silence looks like an object that doesn't change, so none is kept long.
_RENEW_SECONDS = 45.0
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 3.0

_jitter = random.SystemRandom()  # A fleet whose tasks all seed `random` must not retry in step.
_CARRY_ON = ("", "false", "no", "off", "0")
_LONGEST_SHOWN = 200


class Stop(NamedTuple):
    reason: str
    interrupts: bool


class WatchingStopper(Stopper, Generic[R]):
    """A stop, once seen, holds for the rest of the run.

    One that has stood down makes no request and never fires, as in a cluster where nothing happens.
    """

    live = True
    needs_polling = False
    _kind: type[R]
    _target: Target[R] | None

    def __init__(
        self,
        namespace: str | None,
        grace: float,
        on_outage: str,
        max_outage: float,
        in_cluster_only: bool,
    ) -> None:
        self.grace = self._longest_grace = grace
        self._namespace = namespace
        self._on_outage = on_outage
        self._max_outage = max_outage
        self._in_cluster_only = in_cluster_only
        self._lock = threading.Lock()  # Any thread may ask while the event loop's is watching.
        self._forget()

    async def _locate(self, cluster: Cluster) -> tuple[Target[R], R | None]:
        """The object to follow, and how it is now. Refuses one for which this could not work."""
        raise NotImplementedError

    def _judge(self, found: R | None) -> Stop | None:
        raise NotImplementedError

    def _seconds_left(self, found: R) -> float:
        """How soon Kubernetes may kill the process."""
        return math.inf

    async def setup(self) -> None:
        self._forget()
        if self._stood_down:
            return
        self._cluster = Cluster(f"watch {api_info(self._kind).plural}", self._namespace)
        try:
            self._target, found = await self._locate(self._cluster)
            await self._cluster.require_watch(self._target)
            self._update(found)
        except BaseException:
            await self._cluster.close()
            raise

    async def cleanup(self) -> None:
        if not self._stood_down:
            await self._cluster.close()

    async def watch(self, wake: Callable[[], None]) -> None:
        def on_update(found: R | None) -> None:
            self._update(found)
            wake()

        def on_failure(error: EvolutionError) -> None:
            self._note_failure(error)
            wake()

        if not self._stood_down:
            assert self._target is not None
            await _follow(self._cluster, self._target, on_update, on_failure)

    def __call__(self, state: StopperState) -> bool:
        if self._stood_down:
            return False
        if self._target is None:
            raise ConfigurationError(
                f"{type(self).__name__} sees the cluster only in a run. Put it in a policy."
            )
        with self._lock:
            self._review()  # A deadline comes nearer with no change to see.
            return self._stop is not None

    def explain(self, state: StopperState) -> str:
        if self._stood_down:
            return "stood down, as this process is not in a cluster"
        if self._stop is not None:
            return self._stop.reason
        if self._target is None:
            return "not watching yet"
        if self._out_of_reach_since is not None:
            return f"trying to reach {self._target}"
        return f"watching {self._target}{', which does not exist' if self._found is None else ''}"

    def _forget(self) -> None:
        self._stood_down = self._in_cluster_only and not in_cluster()
        self.grace, self.interrupts = self._longest_grace, False
        self._target = None
        self._found: R | None = None
        self._stop: Stop | None = None
        self._out_of_reach_since: float | None = None
        self._warned = False

    def _update(self, found: R | None) -> None:
        if self._warned:
            _log.warning("%s is being watched again", self._target)
        self._out_of_reach_since, self._warned = None, False
        with self._lock:
            self._found = found
            self._review()

    def _note_failure(self, error: EvolutionError) -> None:
        now = time.monotonic()
        if self._out_of_reach_since is None:
            self._out_of_reach_since = now
        if now - self._out_of_reach_since < self._max_outage:
            return
        outage = f"{self._target} has been out of reach for over {self._max_outage:g}s: {error}"
        if self._on_outage == "stop":
            with self._lock:
                self._hold(Stop(outage, interrupts=True))
        elif not self._warned:
            self._warned = True
            _log.warning("%s. The run carries on, and cannot see a stop there.", outage)

    def _review(self) -> None:
        if stop := self._judge(self._found):
            self._hold(stop)
        if self._stop is not None and self._found is not None:
            left = max(0.0, self._seconds_left(self._found))
            self.grace = min(self.grace, max(left - _EXIT_SECONDS, left / 2))

    def _hold(self, stop: Stop) -> None:
        # As among stoppers, a run that is told to finish is not resumed, whatever else befell.
        if self._stop is None or (self._stop.interrupts and not stop.interrupts):
            self._stop, self.interrupts = stop, stop.interrupts


async def _follow(
    cluster: Cluster,
    target: Target[R],
    on_update: Callable[[R | None], None],
    on_failure: Callable[[EvolutionError], None],
) -> None:
    """Keep up with one object until cancelled, whatever happens to the connection.

    Each watch starts from a fresh look, so a gap or a 410 hides nothing.
    """
    pause = _FIRST_PAUSE_SECONDS
    while True:
        try:
            found, version = await cluster.find(target)
            on_update(found)
            with anyio.move_on_after(_RENEW_SECONDS):
                async with aclosing(cluster.changes(target, version)) as changes:
                    async for found in changes:
                        on_update(found)
            pause = _FIRST_PAUSE_SECONDS
        except EvolutionError as error:
            _log.debug("Trying again: %s", error)
            on_failure(error)
            await anyio.sleep(_jitter.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def requested_stop(owner: object, values: Mapping[str, str] | None, key: str) -> Stop | None:
    """The stop that an operator asks for in a ConfigMap's key or an annotation.

    Anything but a plain no is a stop, so the value can give a reason and a typo is safe.
    """
    value = (values or {}).get(key, "").strip()[:_LONGEST_SHOWN]
    if value.lower() in _CARRY_ON:
        return None
    return Stop(f"{owner} says {key}={value!r}", interrupts=False)
