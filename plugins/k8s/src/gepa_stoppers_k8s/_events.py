"""Reports on a run with Kubernetes Events."""

from __future__ import annotations

import logging
import math
import textwrap
import threading
import time
from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple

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
from ._environment import in_cluster, own_pod
from ._job import owning_job
from ._options import InClusterOnly, Namespace, PodName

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
        in_cluster_only: InClusterOnly = False,
    ) -> None:
        self._pod = pod
        self._namespace = namespace
        self._min_interval = min_interval
        self._in_cluster_only = in_cluster_only
        self._in_use = threading.Lock()
        self._run: Run | None = None

    async def on_run_start(self, run: Run) -> None:
        if self._in_cluster_only and not in_cluster():
            return
        if not self._in_use.acquire(blocking=False):
            raise ConfigurationError(
                "k8s_events is in use by another run. Give each run its own object, or name it."
            )
        try:
            pod = self._pod or own_pod()
            self._reporter = await _Reporter.start(pod, self._namespace, _beginning(run))
        except BaseException:
            self._in_use.release()
            raise
        self._run = run
        self._held_back: str | None = None
        self._quiet_until = -math.inf

    async def on_iteration(self, record: Record, state: StopperState) -> None:
        if self._run is None:  # It has stood down, or a stop abandoned the start.
            return
        if record.accepted:
            self._held_back = (
                f"Best score {state.best_score:g} at iteration {record.iteration_number}"
            )
        if self._held_back and time.monotonic() >= self._quiet_until:
            message, self._held_back = self._held_back, None
            await self._reporter.try_to_post(_Notice("Normal", "NewBest", message))
            self._quiet_until = time.monotonic() + self._min_interval

    async def on_run_end(self, result: Result) -> None:
        # A run whose start failed, or was refused, ends here too.
        if self._run is None or self._run.result is not result:
            return
        reporter, self._run = self._reporter, None
        self._in_use.release()
        await reporter.finish(_ending(result))


def _beginning(run: Run) -> _Notice:
    state = run.state
    if state.iteration or state.total_evaluations:
        done = f"{state.iteration} iterations and {state.total_evaluations} evaluations"
        return _Notice("Normal", "RunStarted", f"Resumed the {run.kind} after {done}")
    return _Notice("Normal", "RunStarted", f"Started the {run.kind}")


def _ending(result: Result) -> _Notice:
    best = "No score" if result.final_score is None else f"Best score {result.final_score:g}"
    done = f"{result.total_iterations} iterations and {result.total_evaluations} evaluations"
    if result.stop_reason is StopReason.ERROR:
        # An exception's text may hold a secret, and more people can read events than logs.
        return _Notice(
            "Warning", "RunFailed", f"{best} after {done}. The error is in the pod's log"
        )
    message = f"{best} after {done}. Stopped: {result.explanation}"
    if result.interrupted:
        return _Notice("Warning", "RunInterrupted", message)
    return _Notice("Normal", "RunFinished", message)


class _Notice(NamedTuple):
    severity: Literal["Normal", "Warning"]
    reason: str
    message: str


class _Reporter:
    """Posts Events on a pod and its Job."""

    def __init__(self, cluster: Cluster, subjects: list[ObjectReference]) -> None:
        self._cluster = cluster
        self._subjects = subjects

    @classmethod
    async def start(cls, pod: str, namespace: str | None, first: _Notice) -> _Reporter:
        """The first event has to arrive, which proves the permission before anything is spent."""
        cluster = Cluster("create events", namespace)
        try:
            reporter = cls(cluster, await _subjects(cluster, pod))
            await reporter._post(first)
        except BaseException:
            await cluster.close()
            raise
        return reporter

    async def try_to_post(self, notice: _Notice) -> None:
        try:
            with anyio.fail_after(_PATIENCE_SECONDS):
                await self._post(notice)
        except (EvolutionError, TimeoutError) as error:
            _log.warning(
                "Dropped the event %s: %s", notice.reason, str(error) or "no answer in time"
            )

    async def finish(self, last: _Notice) -> None:
        try:
            await self.try_to_post(last)
        finally:
            await self._cluster.close()

    async def _post(self, notice: _Notice) -> None:
        now = datetime.now(UTC)
        # A lone surrogate, as in a file's name, cannot be sent.
        message = notice.message.encode(errors="backslashreplace").decode()
        for subject in self._subjects:
            event = Event(
                # Timestamps are in whole seconds, so the name is what keeps events in order.
                metadata=ObjectMeta(generateName=f"{_COMPONENT}.{time.time_ns():x}-"),
                involvedObject=subject,
                type=notice.severity,
                reason=notice.reason,
                message=textwrap.shorten(message, _LONGEST_MESSAGE),
                source=EventSource(component=_COMPONENT),
                firstTimestamp=now,
                lastTimestamp=now,
                count=1,
            )
            await self._cluster.post(event)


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
