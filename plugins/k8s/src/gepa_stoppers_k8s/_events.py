from __future__ import annotations

import logging
import math
import textwrap
import threading
import time
from datetime import UTC, datetime
from typing import Annotated

import anyio
from lightkube.models.core_v1 import EventSource, ObjectReference
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources.core_v1 import Event, Pod
from pydantic import Field

from gepa_stoppers import (
    ConfigurationError,
    Duration,
    EvolutionError,
    Record,
    Result,
    Run,
    StopperState,
    StopReason,
    validated,
)

from ._cluster import Cluster, Target
from ._environment import own_pod
from ._job import owning_job
from ._options import Namespace, PodName

_COMPONENT = "gepa-stoppers"
_LONGEST_MESSAGE = 1024
_PATIENCE_SECONDS = 2.0

_log = logging.getLogger("gepa_stoppers.k8s")


class EventsObserver:
    """Report the start, each new best and the stop reason as Events on this pod and its Job."""

    @validated
    def __init__(
        self,
        pod: PodName = None,
        *,
        namespace: Namespace = None,
        min_interval: Annotated[
            Duration, Field(description="The least time between two events about a new best.")
        ] = 30.0,
    ) -> None:
        self._pod = pod
        self._namespace = namespace
        self._min_interval = min_interval
        self._in_use = threading.Lock()
        self._reporter: _Reporter | None = None

    async def on_run_start(self, run: Run) -> None:
        if not self._in_use.acquire(blocking=False):
            raise ConfigurationError(
                "k8s_events is in use by another run. Give each run its own object, or name it."
            )
        try:
            self._reporter = await _Reporter.start(run, self._pod or own_pod(), self._namespace)
        except BaseException:
            self._in_use.release()
            raise
        self._held_back: str | None = None
        self._quiet_until = -math.inf

    async def on_iteration(self, record: Record, state: StopperState) -> None:
        if record.accepted:
            self._held_back = (
                f"Best score {state.best_score:g} at iteration {record.iteration_number}"
            )
        if self._reporter and self._held_back and time.monotonic() >= self._quiet_until:
            message, self._held_back = self._held_back, None
            await self._reporter.try_to_post("Normal", "NewBest", message)
            self._quiet_until = time.monotonic() + self._min_interval

    async def on_run_end(self, result: Result) -> None:
        # A run whose start failed, or was refused, ends here too.
        if self._reporter is None or self._reporter.run.result is not result:
            return
        reporter, self._reporter = self._reporter, None
        self._in_use.release()
        try:
            await reporter.try_to_post(*_ending(result))
        finally:
            await reporter.cluster.close()


class _Reporter:
    """Posts one run's events."""

    def __init__(self, run: Run, cluster: Cluster, subjects: list[ObjectReference]) -> None:
        self.run = run
        self.cluster = cluster
        self._subjects = subjects

    @classmethod
    async def start(cls, run: Run, pod: str, namespace: str | None) -> _Reporter:
        """The first event has to arrive, which proves the permission before anything is spent."""
        cluster = Cluster("create events", namespace)
        try:
            reporter = cls(run, cluster, await _subjects(cluster, pod))
            await reporter._post("Normal", "RunStarted", _beginning(run))
        except BaseException:
            await cluster.close()
            raise
        return reporter

    async def try_to_post(self, severity: str, reason: str, message: str) -> None:
        try:
            with anyio.fail_after(_PATIENCE_SECONDS):
                await self._post(severity, reason, message)
        except (EvolutionError, TimeoutError) as error:
            _log.warning("Dropped the event %s: %s", reason, str(error) or "no answer in time")

    async def _post(self, severity: str, reason: str, message: str) -> None:
        now = datetime.now(UTC)
        for subject in self._subjects:
            event = Event(
                # Timestamps are in whole seconds, so the name is what keeps events in order.
                metadata=ObjectMeta(generateName=f"{_COMPONENT}.{time.time_ns():x}-"),
                involvedObject=subject,
                type=severity,
                reason=reason,
                message=textwrap.shorten(message, _LONGEST_MESSAGE),
                source=EventSource(component=_COMPONENT),
                firstTimestamp=now,
                lastTimestamp=now,
                count=1,
            )
            await self.cluster.post(event)


async def _subjects(cluster: Cluster, name: str) -> list[ObjectReference]:
    """`kubectl describe` finds an object's events by its uid."""
    pod = await cluster.require(Target(Pod, name, cluster.namespace))
    assert pod.metadata
    subjects = [("v1", "Pod", name, pod.metadata.uid)]
    if job := owning_job(pod):
        subjects.append((job.apiVersion, job.kind, job.name, job.uid))
    return [
        ObjectReference(
            apiVersion=version, kind=kind, name=name, uid=uid, namespace=cluster.namespace
        )
        for version, kind, name, uid in subjects
    ]


def _beginning(run: Run) -> str:
    state = run.state
    if state.iteration or state.total_evaluations:
        done = f"{state.iteration} iterations and {state.total_evaluations} evaluations"
        return f"Resumed the {run.kind} after {done}"
    return f"Started the {run.kind}"


def _ending(result: Result) -> tuple[str, str, str]:
    best = "No score" if result.final_score is None else f"Best score {result.final_score:g}"
    done = f"{result.total_iterations} iterations and {result.total_evaluations} evaluations"
    if result.stop_reason is StopReason.ERROR:
        # An exception's text may hold a secret, and more people can read events than logs.
        return "Warning", "RunFailed", f"{best} after {done}. The error is in the pod's log"
    message = f"{best} after {done}. Stopped: {result.explanation}"
    if result.interrupted:
        return "Warning", "RunInterrupted", message
    return "Normal", "RunFinished", message
